from lossgap.properties.test_target import test_property

__all__ = ["test_property"]
