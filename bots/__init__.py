"""The chat service: Telegram and Discord bots that send and recover secrets."""
