"""The teacher: a frozen ResNet and a linear head, which finds from the labels alone what decides an image's class.

It scores every cell of an image, and the fixation model learns from those scores. It is used in training only.
"""

DEFAULT_TEACHER = "timm/resnet18.a1_in1k"
