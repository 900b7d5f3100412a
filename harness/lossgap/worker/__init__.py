"""Code that runs in a rank or its warm parent: the only code that imports torch or Megatron."""
