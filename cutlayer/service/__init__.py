"""What the web process and the workers share: settings, keys, releases and jobs."""
