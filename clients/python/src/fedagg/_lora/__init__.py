"""A site's side of --aggregator lora. A layer changes by scale * B @ A, and a site's rank and scale may
differ from the run's."""
