"""The one route from a folder of photos to a model: an overview finds candidates, and an encoder judges them.

1. `survey` gives the first candidates, from boxes or a frozen pretrained network, and chooses the scale.
2. `task` trains the overview and the encoder in rounds. After each, `candidates` has the encoder judge what the
   overview now finds, so that each learns from the other's mistakes.
3. `decoder` teaches the transformer to combine the glimpses, and chooses the budget of fixations.
4. `scenery` checks that the answer rests on what was looked at, and `sheet` draws that.
"""

DEFAULT_TEACHER = "timm/resnet18.a1_in1k"
