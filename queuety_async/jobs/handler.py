"""A job's function, with the checking of its arguments and result."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from queuety_async.jobs.batched import BatchedJob
from queuety_async.jobs.enqueue_options import CallOptions, EnqueueOptions, JobOptions, split
from queuety_async.kernel.filled_jobs import Facts
from queuety_async.kernel.handlers import signatures
from queuety_async.kernel.handlers.handler import Runnable, label
from queuety_async.model import checks, codec, values
from queuety_async.model.errors import DefinitionError, InvalidValue
from queuety_async.model.policy import Policy, keys_in
from queuety_async.model.table import FilledJob


class JobHandler(Runnable):
    on_dead: FilledJob | None = None

    def __init__(self, name: str, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__("job", name, function)
        if isinstance(function, type) or not callable(function):
            raise DefinitionError(f"{self.title} must be a function.")
        self.is_async = signatures.is_async(function)
        self.parameters = dict(inspect.signature(function).parameters)
        self.takes_ctx = self.parameters.pop("ctx", None) is not None
        for each in self.parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise DefinitionError(
                    f"{self.title} has the parameter `{each}`. A job's arguments are stored by "
                    "name, so name each one; a dict or list parameter can hold the rest."
                )
        self.uses = set(self.parameters)
        self._positional = [n for n, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        self.defaults = {
            n: p.default for n, p in self.parameters.items() if p.default is not p.empty
        }
        self._arguments_of = f"the arguments of {self.title}"
        self._result_of = f"the result of {self.title}"
        own, rest = split(options, JobOptions)
        for name in split(rest, CallOptions)[0]:
            raise DefinitionError(f"{name} of {self.title} is for one call: use with_options.")
        self.set_policy(rest)
        self.enqueue_options = EnqueueOptions().changed(own, self.title)
        self.check_templates(self.policy, self.enqueue_options)
        self.as_action = BatchedJob(self)

    def check_templates(self, policy: Policy, options: EnqueueOptions) -> None:
        named = dict.fromkeys(policy.template_keys(), "a concurrency_group")
        named |= dict.fromkeys(keys_in(options.ordered_by or ""), "ordered_by")
        for key, option in named.items():
            if key not in self.parameters:
                raise DefinitionError(
                    f"{option} of {self.title} names {{{key}}}, which is not one of "
                    f"its parameters.{checks.near_match(key, self.parameters)}"
                )

    def order_of(self, template: str, encoded: str) -> str:
        """The `ordered_by` key for these arguments, as JSON."""
        key = template.format_map(self.arguments_form.read(encoded))
        return codec.quoted(checks.key(key, f"the key that ordered_by={template!r} gives"))

    def check_takes(self, facts: Facts, where: str) -> None:
        for name in facts.keys() & self.parameters.keys():
            try:
                form = self._form_of(name)
            except DefinitionError:
                continue  # Its type may be defined further down.
            for json in map(codec.text, facts[name]):
                try:
                    form.read(json)
                except msgspec.ValidationError as error:
                    raise DefinitionError(
                        f"{where} may give {self.title} {json} as {name!r}, which its annotation "
                        f"does not allow: {error}."
                    ) from None

    def _form_of(self, name: str) -> values.Form:
        what = f"{name!r} of {self.title}"
        annotation = signatures.resolve(self.source, self.parameters[name].annotation, what)
        return values.form_of(annotation, what)

    # Annotations are read on first use, so that a type may be defined below the job.
    @cached_property
    def arguments_form(self) -> values.Form:
        forms = {name: self._form_of(name) for name in self.parameters}
        # So that a result which could never be stored is refused before the job has done its work.
        self.result_form  # noqa: B018
        return values.ArgumentsForm(forms, self.defaults)

    @cached_property
    def result_form(self) -> values.Form:
        return signatures.result_form(self.source, self._result_of)

    def lacked(self, stored: msgspec.Raw) -> list[str]:
        """Labels for those of the arguments that only other versions of the function take."""
        names = codec.decode_members(stored).keys() - self.parameters.keys()
        return [label("job", self.name, name) for name in sorted(names) if name.isidentifier()]

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        if args:
            named = dict(zip(self._positional, args, strict=False))
            if len(named) < len(args) or named.keys() & kwargs.keys():
                raise InvalidValue(
                    f"{self.title} takes {checks.listed(self.parameters) or 'no arguments'}, "
                    "and was given too many, or one of them twice."
                )
            kwargs = named | dict(kwargs)
        return values.encode_as(kwargs, self.arguments_form, self._arguments_of)

    def fingerprint(self, encoded: str) -> str:
        return values.fingerprint(self.arguments_form.read(encoded), self.defaults)

    def encode_result(self, result: Any) -> str:
        return values.encode_as(result, self.result_form, self._result_of)
