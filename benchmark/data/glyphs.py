"""The Font Awesome icons that stand for objects in generated scenes."""

from functools import cache
from importlib.resources import files

import msgspec
from PIL import Image, ImageDraw, ImageFont

# task -> what an object is called -> its icon
OBJECTS = {
    "appliance": {
        "blender": "blender",
        "fan": "fan",
        "sink": "sink",
        "faucet": "faucet",
        "plug": "plug",
        "shower": "shower",
    },
    "sports": {
        "baseball": "baseball",
        "football": "football",
        "basketball": "basketball",
        "dumbbell": "dumbbell",
        "trophy": "trophy",
        "paddle": "table-tennis-paddle-ball",
    },
    "outdoor": {
        "traffic light": "traffic-light",
        "tree": "tree",
        "tent": "tent",
        "signpost": "signs-post",
        "mountain": "mountain",
        "bridge": "bridge",
    },
    "electronic": {
        "laptop": "laptop",
        "television": "tv",
        "keyboard": "keyboard",
        "phone": "mobile-screen",
        "camera": "camera",
        "headphones": "headphones",
    },
    "accessory": {
        "umbrella": "umbrella",
        "suitcase": "suitcase",
        "glasses": "glasses",
        "hat": "hat-cowboy",
        "handbag": "bag-shopping",
        "shirt": "shirt",
    },
    "indoor": {
        "book": "book",
        "clock": "clock",
        "scissors": "scissors",
        "light bulb": "lightbulb",
        "key": "key",
        "bell": "bell",
    },
    "kitchen": {
        "wine glass": "wine-glass",
        "cup": "mug-saucer",
        "spoon": "spoon",
        "cutlery": "utensils",
        "bottle": "wine-bottle",
        "bowl": "bowl-rice",
    },
    "furniture": {
        "chair": "chair",
        "couch": "couch",
        "bed": "bed",
        "toilet": "toilet",
        "bathtub": "bath",
        "door": "door-open",
    },
    "vehicle": {
        "car": "car-side",
        "bus": "bus",
        "truck": "truck",
        "bicycle": "bicycle",
        "airplane": "plane",
        "boat": "sailboat",
    },
    "food": {
        "apple": "apple-whole",
        "carrot": "carrot",
        "pizza": "pizza-slice",
        "burger": "burger",
        "ice cream": "ice-cream",
        "cake": "cake-candles",
    },
    "animal": {
        "dog": "dog",
        "cat": "cat",
        "horse": "horse",
        "cow": "cow",
        "fish": "fish",
        "bird": "crow",
    },
    "person": {
        "man": "person",
        "woman": "person-dress",
        "baby": "baby",
        "runner": "person-running",
        "swimmer": "person-swimming",
        "skier": "person-skiing",
    },
}

_ASSETS = files("fontawesomefree") / "static" / "fontawesomefree"
_DRAWN_AT = 256


class _Icon(msgspec.Struct):
    unicode: str


@cache
def _icons() -> dict[str, _Icon]:
    listing = (_ASSETS / "metadata" / "icons.json").read_bytes()
    return msgspec.json.decode(listing, type=dict[str, _Icon])


@cache
def silhouette(icon: str) -> Image.Image:
    """The icon as a mask, cropped to its ink."""
    font = ImageFont.truetype(str(_ASSETS / "webfonts" / "fa-solid-900.ttf"), _DRAWN_AT)
    mask = Image.new("L", (2 * _DRAWN_AT,) * 2)
    character = chr(int(_icons()[icon].unicode, 16))
    ImageDraw.Draw(mask).text((_DRAWN_AT,) * 2, character, fill=255, font=font, anchor="mm")
    return mask.crop(mask.getbbox())
