"""Business rules. They contain no SQL, and take only the runtime parts that they use."""
