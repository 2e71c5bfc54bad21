from django.urls import include, path

from experiments.dashboard.views.reports import alerts, deliveries, reports
from experiments.dashboard.views.reports.unsubscribe import unsubscribe

_project = [
    path("reports", reports.index, name="reports"),
    path("reports/new", reports.edit, name="report-new"),
    path("reports/preview", reports.preview, name="report-preview"),
    path("reports/preview/letter", reports.preview_letter, name="report-letter"),
    path("reports/<int:pk>", reports.edit, name="report-edit"),
    path("reports/<int:pk>/delete", reports.delete, name="report-delete"),
    path("alerts", alerts.index, name="alerts"),
    path("alerts/<int:pk>/delete", alerts.delete, name="alerts-delete"),
    path("alerts/webhooks", alerts.webhook_new, name="webhook-new"),
    path("alerts/webhooks/<int:pk>/test", alerts.webhook_test, name="webhook-test"),
    path("alerts/webhooks/<int:pk>/delete", alerts.webhook_delete, name="webhook-delete"),
    path("outbox", deliveries.index, name="outbox"),
    path("outbox/<int:pk>", deliveries.detail, name="delivery"),
    path("outbox/<int:pk>/letter", deliveries.detail_letter, name="delivery-letter"),
]

urlpatterns = [
    path("unsubscribe/<slug:token>", unsubscribe, name="unsubscribe"),
    path("p/<str:project>/", include(_project)),
]
