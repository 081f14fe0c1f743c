"""What a model's calls cost in dollars: at the user's prices, else at those that come with genai-prices."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from turngraph.errors import SettingsError
from turngraph.models.usage import Usage
from turngraph.state.prices import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

YOUR_PRICE = "your price"
_BEDROCK = re.compile(r"(?:arn:aws[\w-]*:bedrock:[^/]+/)?((?:[a-z-]+\.){1,2}[a-z][\w.:-]*)")
_OPENROUTER = re.compile(r"[a-z0-9-]+/[a-z0-9.:-]+")
_LANGCHAIN_PROVIDERS = {"bedrock": "aws", "bedrock_converse": "aws", "azure_openai": "azure", "google_genai": "google"}


class _Listing(NamedTuple):
    source: str
    rates: "ModelPrice"


class PriceList:
    def __init__(self, given: Mapping[str, Price], local_models: Collection[str] = ()) -> None:
        """`local_models` ran on the user's own machine, so a provider's price for the same name does not apply."""
        self._listings: dict[str, _Listing | None] = dict.fromkeys(local_models)
        self._listings |= {model: _from_user(model, price) for model, price in given.items()}

    def source(self, model: str) -> str:
        """Where the model's price comes from, as `provider:model`. Empty if it has none."""
        return listing.source if (listing := self._listing(model)) else ""

    def lacks_hourly_rate(self, model: str) -> bool:
        """Whether the library has a rate for cache writes, but not the higher one for those that last an hour."""
        listing = self._listing(model)
        if not listing or listing.source == YOUR_PRICE:
            return False
        return listing.rates.cache_write_mtok is not None and listing.rates.cache_write_1h_mtok is None

    def dollars(self, model: str, tokens: Usage, is_cached_for_an_hour: bool = False) -> float | None:
        """Rates rise with the size of one request, so a sum of calls is priced as so many calls of the mean size."""
        from genai_prices import Usage as Priced

        if not (listing := self._listing(model)):
            return None
        calls = max(tokens.calls, 1)
        prompt = max(tokens.prompt, tokens.cached + tokens.written)
        counts = {
            "input_tokens": prompt,
            "cache_read_tokens": tokens.cached,
            "cache_write_tokens": tokens.written,
            "cache_write_1h_tokens": tokens.written if is_cached_for_an_hour else 0,
            "output_tokens": tokens.output,
        }
        mean = {name: round(Decimal(max(count, 0)) / calls, 12) for name, count in counts.items()}
        mean["input_tokens"] = max(mean["input_tokens"], mean["cache_read_tokens"] + mean["cache_write_tokens"])
        return round(float(listing.rates.calc_price(Priced(**mean))["total_price"] * calls), 12)

    def _listing(self, model: str) -> _Listing | None:
        if model not in self._listings:
            self._listings[model] = _from_library(model)
        return self._listings[model]


def _from_user(model: str, price: Price) -> _Listing:
    from genai_prices.types import ModelPrice

    if not isinstance(price, str):
        return _Listing(YOUR_PRICE, ModelPrice(**{f"{name}_mtok": Decimal(str(rate)) for name, rate in price.items()}))
    if listing := _from_library(price):
        return listing
    raise SettingsError(
        f"prices: {model!r} is said to cost the same as {price!r}, which genai-prices does not list; "
        "give its input and output rates instead"
    )


def _from_library(model: str) -> _Listing | None:
    """The library is slow to import, so that waits until a price is needed."""
    from genai_prices import Usage as Priced
    from genai_prices import calc_price

    provider, name = _provider_and_name(model)
    if not provider and name.count("/") == 1:  # A Hugging Face repository, which anyone may be serving.
        return None
    try:
        found = calc_price(Priced(), name, provider_id=provider)
    except LookupError:
        return None
    return _Listing(f"{found.provider.id}:{found.model.id}", found.model_price)


def _provider_and_name(model: str) -> tuple[str | None, str]:
    """The library can tell the provider only from the name that a model's maker gives it."""
    name = model.removeprefix("models/")
    if bedrock := _BEDROCK.fullmatch(name):
        return "aws", bedrock[1]
    if _OPENROUTER.fullmatch(name):
        return "openrouter", name
    if ":" in name:  # A local model's tag, as in `deepseek-r1:8b`, follows no provider's name and so finds no price.
        provider, _, name = name.partition(":")
        return _LANGCHAIN_PROVIDERS.get(provider, provider), name
    return None, name
