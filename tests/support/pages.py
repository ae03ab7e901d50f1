"""Small pages, and what a scripted verifier reads from their pixels."""

from pictures import decoded

SERVE = "python3 -m http.server $PORT"
GREEN, BUTTON = (0, 128, 0), (0x0B, 0x7A, 0x75)


def square(colour, script=""):
    return f'<body style="margin:0"><div style="width:50px;height:50px;background:{colour}"></div>{script}'


def corners(request):
    return [decoded(image).getpixel((10, 10)) for image in request.images]
