"""A keyboard from the user's own messages: its words, its suggestions and the keys it saves."""
