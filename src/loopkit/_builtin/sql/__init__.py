"""The `sql.*` actions. SQLAlchemy and the drivers are imported only when a step needs them."""
