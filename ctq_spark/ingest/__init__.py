"""From logs and exports to page views and sessions."""
