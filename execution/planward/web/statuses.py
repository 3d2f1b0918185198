"""The HTTP status of each error code, in the API and the console alike."""

STATUSES = {
    "invalid_json": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "denied": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "plan_conflict": 409,
    "already_resolved": 409,
    "invalid_action": 409,
    "too_large": 413,
    "invalid_plan": 422,
    "invalid_input": 422,
    "too_many_attempts": 429,
    "internal_error": 500,
    "provider_error": 502,
    "store_unavailable": 503,
    "invalid_config": 503,
    "store_full": 503,
    "newer_format": 503,
}
