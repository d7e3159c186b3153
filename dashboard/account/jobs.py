"""The background job that rediscovers Nodaro's sign-in service."""

from dashboard.account.rediscovery import check_sign_in_service

SCHEDULE = {check_sign_in_service: 30}
