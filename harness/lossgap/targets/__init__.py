"""The Megatron under test: resolving, caching and identifying it."""
