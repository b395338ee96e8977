"""The example behind tools/example: a hub of orders and refunds, and a stand-in for a model."""
