"""What a command was asked to do. A flag beats the environment, which beats the config file."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trimtab.config.file import Config, load_config
from trimtab.config.flag import SWITCH, TEXT, VARIABLE_PREFIX, FlagSpec, Section, did_you_mean
from trimtab.config.flag_set import FlagSet
from trimtab.config.flags import DECISION, DROP_IN_DEFAULTS, SETTING_FLAGS, SHARED
from trimtab.config.foreign_flags import IGNORED, REFUSED
from trimtab.model.errors import InputError
from trimtab.model.frozen import EMPTY
from trimtab.model.policy import Consolidation, Policy
from trimtab.model.provisioning import Provisioning
from trimtab.model.settings import Settings
from trimtab.model.times import format_duration
from trimtab.plugin.manager import Plugins
from trimtab.plugin.provider import ProviderConfig, ProviderFactory

_SHARED_FLAGS = {flag.name: flag for section in SHARED for flag in section.flags}


@dataclass(frozen=True, kw_only=True)
class Options:
    # The words that are not flags.
    arguments: tuple[str, ...] = ()
    # Whether it was started as `cluster-autoscaler`.
    drop_in: bool = False
    config: Config
    flag_set: FlagSet
    # From the command line and the environment.
    given: Mapping[str, Any] = EMPTY
    # Names in the environment that start with TRIMTAB_.
    variables: tuple[str, ...] = ()
    load_plugins: Callable[[], Plugins]

    def __getitem__(self, name: str) -> Any:
        """A flag's value. A shared flag that this command does not take has its default, or the config's value."""
        for values in (self.given, self.config.flags, DROP_IN_DEFAULTS if self.drop_in else EMPTY):
            if name in values:
                return values[name]
        return (self.flag_set.get(name) or _SHARED_FLAGS[name]).unset

    @property
    def plugins(self) -> Plugins:
        return self.load_plugins()

    @cached_property
    def settings(self) -> Settings:
        policies = self.config.policies
        if self["consolidate"]:
            savings = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
            policies += (Policy(consolidation=savings, replaces_drifted=False, repair=None),)
        values = {flag.name.replace("-", "_"): self[flag.name] for flag in SETTING_FLAGS}
        delay_is_set = "scale-down-delay-after-add" in {*self.given, *self.config.flags}
        return Settings(
            **values,
            scale_down_delay_after_add_is_set=delay_is_set,
            policies=policies,
            provisioning=self.config.provisioning + ((Provisioning(),) if self["provision"] else ()),
            discounts=self.config.discounts,
        )

    @property
    def provider(self) -> ProviderFactory:
        """The one that --cloud-provider names. Raises InputError if there is none."""
        if not self["cloud-provider"]:
            names = ", ".join(sorted(factory.name for factory in self.plugins.providers()))
            raise InputError(f"--cloud-provider is needed. Installed: {names or 'none'}.")
        return self.plugins.provider(self["cloud-provider"])

    @property
    def provider_config(self) -> ProviderConfig:
        return ProviderConfig(
            nodes=self["nodes"],
            node_group_auto_discovery=self["node-group-auto-discovery"],
            cluster_name=self["cluster-name"],
            cloud_config=self["cloud-config"],
            kubeconfig=self["kubeconfig"],
            handle_interruptions=self["handle-interruptions"],
            flags={flag.name: self[flag.name] for flag in self.provider.flags},
        )

    def variant(self, typed: str) -> "Options":
        """These options with further decision flags on top, given as one string: `--steer=false --consolidate`."""
        try:
            words = shlex.split(typed)
            values, left = FlagSet(flag for section in DECISION for flag in section.flags).split(words)
        except (InputError, ValueError) as error:
            raise InputError(f"in {typed!r}: {error}") from None
        if left:
            raise InputError(f"in {typed!r}: {left[0]!r} is not a flag. Write flags like --steer=false.")
        varied = replace(self, given={**self.given, **values})
        return varied.reloaded() if "config" in values else varied._checked()

    def reloaded(self) -> "Options":
        """These options with the config file as it is now. Raises InputError."""
        if not self["config"]:
            return self._checked()
        config = load_config(self["config"], FlagSet(_config_flags(self.plugins)))
        return replace(self, config=config)._checked()

    def warnings(self) -> Iterator[str]:
        yield from self.config.warnings
        for flag in self._foreign(IGNORED):
            yield f"--{flag.name} has no effect. {flag.help}"
        yield from self._misspelt_variables()
        if self.drop_in and self.arguments:
            yield f"Ignoring {' '.join(self.arguments)!r}. A switch takes its value only after =, as in --x=false."
        if self["interruption-taint"] and not self["handle-interruptions"]:
            yield "--interruption-taint has no effect without --handle-interruptions."
        if self["consolidate"] and any("*" in policy.groups for policy in self.config.policies):
            yield "--consolidate has no effect, because a policy covers every group. Set its consolidationPolicy."

    def _misspelt_variables(self) -> Iterator[str]:
        """Only near misses: Kubernetes itself sets TRIMTAB_PORT and the like beside a Service of that name."""
        flags = (*self.flag_set.flags.values(), *_SHARED_FLAGS.values())
        known = {name.removeprefix(VARIABLE_PREFIX) for flag in flags for name in flag.all_variables}
        for name in sorted({variable.removeprefix(VARIABLE_PREFIX) for variable in self.variables} - known):
            if hint := did_you_mean(name, known, prefix=VARIABLE_PREFIX):
                yield f"{VARIABLE_PREFIX}{name} sets no flag.{hint}"

    def _foreign(self, section: Section) -> Iterator[FlagSpec]:
        """Those of a section's flags that were given a value other than their default."""
        for flag in section.flags:
            if self.flag_set.get(flag.name) is flag and self.given.get(flag.name, flag.default) != flag.default:
                yield flag

    def _checked(self) -> "Options":
        if refused := [f"--{flag.name} is not supported: remove it. {flag.help}" for flag in self._foreign(REFUSED)]:
            raise InputError("\n".join(refused))
        settings = self.settings
        if settings.balancing_label and settings.balancing_ignore_label:
            raise InputError("--balancing-label ignores every other label already: remove --balancing-ignore-label.")
        if settings.initial_node_group_backoff_duration > settings.max_node_group_backoff_duration:
            raise InputError(
                "--max-node-group-backoff-duration is below --initial-node-group-backoff-duration: raise it to "
                f"{format_duration(settings.initial_node_group_backoff_duration)} or more."
            )
        return self


def provider_sections(plugins: Plugins) -> list[Section]:
    return [
        Section(
            f"Provider {factory.name}",
            [
                FlagSpec(f.name, f.help, SWITCH if isinstance(f.default, bool) else TEXT, f.default)
                for f in factory.flags
            ],
        )
        for factory in sorted(plugins.providers(), key=lambda factory: factory.name)
        if factory.flags
    ]


def _config_flags(plugins: Plugins) -> Iterator[FlagSpec]:
    """One file serves every command, so it may set any shared flag. But it cannot turn a run into a mere check."""
    for section in (*SHARED, *provider_sections(plugins)):
        yield from (flag for flag in section.flags if flag.name not in ("config", "check"))
