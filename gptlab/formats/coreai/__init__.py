"""Core AI's `.aimodel`, for iOS 27 and later."""
