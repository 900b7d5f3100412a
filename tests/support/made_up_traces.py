from lossgap.traces.schema import GRAD_NORM, LOSS, VALIDATION_LOSS, Fingerprint, Noise, Step, Trace

TENSORS = ("activation/first", "activation/second", "grad/weight")


def trace(*, steps=6, names=TENSORS, off_from=None, flags=None):
    """From step `off_from` on, everything but the first tensor is 1% larger."""

    def step(number):
        scale = 1.01 if off_from and number >= off_from else 1.0
        sizes = dict.fromkeys(names, scale) | {names[0]: 1.0}
        tensors = {
            name: Fingerprint(shape=[4], digest=str(size), norm=size, sketch=[size] * 8)
            for name, size in sizes.items()
        }
        metrics = dict.fromkeys((LOSS, GRAD_NORM, VALIDATION_LOSS), scale * (2 + 3 / number))
        return Step(step=number, metrics=metrics, tensors=tensors)

    numbers = list(range(1, steps + 1))
    scales = {name: [1e-4] * steps for name in (*names, LOSS, GRAD_NORM, VALIDATION_LOSS)}
    return Trace(
        steps=list(map(step, numbers)),
        kinds=["activation", "grad"],
        job={"flags": flags or {}},
        noise=Noise(runs=8, threshold=4.0, steps=numbers, scales=scales),
    )
