"""Jobs, queues, budgets and schedules."""
