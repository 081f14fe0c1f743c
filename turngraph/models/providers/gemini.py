"""Gemini through Google's own API, or through Vertex AI."""

from turngraph.models.media import Media
from turngraph.models.providers.base import Provider


class Gemini(Provider):
    """The client signs a call that has no thought signature with the stand-in that Google documents."""

    protocol = "gemini"
    authors = ("google_genai", "google_vertexai")
    takes_user_after_results = True
    refuses_long_requests = True
    takes_free_form_objects = False  # It fills an object that declares no properties with `{}`.
    native_blocks = frozenset({"media"})
    refusals = ("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety", "language")

    @property
    def thinking_budget(self) -> int:
        return max(self.setting("thinking_budget") or 0, 0)

    def takes_media(self, media: Media) -> bool:
        return media.is_inline or media.is_uploaded or media.url.startswith(("https://", "http://", "gs://"))
