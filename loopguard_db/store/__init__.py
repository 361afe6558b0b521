"""Everything that touches the database. It stores: it has no queue, no deadlines and no rule."""
