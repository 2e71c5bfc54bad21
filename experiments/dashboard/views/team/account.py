import time

from allauth.core import ratelimit
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from experiments.dashboard.forms.team import AccountForm
from experiments.dashboard.guards import UserRequest, signed_in
from experiments.dashboard.views.actions import errors_to, posted
from experiments.dashboard.views.team.sign_in import PROVEN_UNTIL
from experiments.services.accounts import user_set_email, uses_single_sign_on


@never_cache
@signed_in
def account(request: UserRequest) -> HttpResponse:
    user = request.user
    if uses_single_sign_on(user):
        return render(request, "access/account.html")
    if refusal := ratelimit.consume_or_429(request, action="change_password"):
        return refusal  # type: ignore[no-any-return]
    proven = not user.has_usable_password() or request.session.get(PROVEN_UNTIL, 0) > time.time()
    form = AccountForm(posted(request), user=user, proven=proven, initial={"email": user.email})
    if form.is_valid():
        with errors_to(form):
            user_set_email(user=user, email=form.cleaned_data["email"])
            if password := form.cleaned_data["password"]:
                user.set_password(password)
                user.save(update_fields=["password"])
                update_session_auth_hash(request, user)
                request.session.pop(PROVEN_UNTIL, None)
            messages.success(request, "Your account is saved.")
            return redirect("account")
    return render(request, "access/account.html", {"form": form})
