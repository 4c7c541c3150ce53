"""From answers to pictures: plots, widgets and the HTML report."""
