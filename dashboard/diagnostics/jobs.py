from dashboard.diagnostics.analysis import analyze_recent_requests, prune_findings

SCHEDULE = {analyze_recent_requests: 15, prune_findings: 3600}
