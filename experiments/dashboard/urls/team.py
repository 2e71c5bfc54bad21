from django.urls import include, path

from experiments.dashboard.views.team import account, invitation, keys, members, projects, sign_in

_project = [
    path("members", members.index, name="members"),
    path("members/<int:pk>/role", members.set_role, name="member-role"),
    path("members/<int:pk>/remove", members.remove, name="member-remove"),
    path("members/invitations/<int:pk>/revoke", members.revoke, name="invitation-revoke"),
    path("keys", keys.index, name="keys"),
    path("keys/<int:pk>/revoke", keys.revoke, name="key-revoke"),
    path("audit", projects.audit_log, name="audit"),
    path("settings", projects.settings, name="project-settings"),
]

urlpatterns = [
    path("sign-in/<str:token>", sign_in.follow_link, name="sign-in-link"),
    path("invitations/<str:token>", invitation.accept, name="invitation"),
    path("accounts/", include("experiments.dashboard.urls.sign_in")),
    path("account", account.account, name="account"),
    path("projects/new", projects.new, name="project-new"),
    path("p/<str:project>/", include(_project)),
]
