"""From a model to an alarm: where its findings point, and what watching a video adds and costs."""
