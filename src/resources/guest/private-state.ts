// The format of a VM's private state. Every later release must read what this one wrote.

import type { Facts, Rules } from '../../guests/rules.ts';
import {
  type BySlot,
  buildSpec,
  declarationOf,
  fieldsAt,
  type PartialSpec,
  placesIn,
  type Spec,
  valuesAt,
} from '../../guests/vm/spec.ts';
import type { KnownVm } from '../../reconcile/known-guest.ts';
import { blankOf, equal, type Meaning } from '../../schema/field.ts';
import type { Inputs } from '../../schema/inputs.ts';
import type { PlatformName } from '../../schema/provider-fields.ts';
import type { Handover } from './other-providers.ts';

const FORMAT = 1;

interface Header {
  readonly format: number;
  readonly platform: PlatformName;
}

/** A VM whose create failed before Steady could read it. */
interface Unseen extends Header {
  readonly unseen: true;
}

/** A VM that another provider's state named, until Steady first reads it. */
interface HandedOver extends Unseen {
  readonly handover: Handover;
}

interface Saved extends Header {
  readonly applied: Inputs;
  readonly baseline: PartialSpec;
  /** How many of the rules' `laterFields` the baseline covers. */
  readonly laterFields?: number;
  readonly stored: PartialSpec;
  /** `true` where it equals `stored`; absent while the VM is off. */
  readonly running?: PartialSpec | true;
  readonly boot?: string;
  readonly facts: Facts;
  readonly inherited?: readonly string[];
  readonly claims?: readonly string[];
  readonly attempted?: readonly string[];
  readonly deferred?: readonly string[];
  readonly refused?: readonly string[];
  /** `volumes` are the ones that the first apply may come to own. */
  readonly imported?: { readonly untold: readonly string[]; readonly volumes: BySlot<string> };
  /** From a move out of `steady_cloned_vm` until the next read. */
  readonly wasClone?: true;
}

export type PrivateState = Saved | Unseen | HandedOver;

function pack(spec: Spec): PartialSpec {
  const packed = buildSpec<PartialSpec>(placesIn(spec), (place) => {
    const [values, fields] = [valuesAt(spec, place) ?? {}, fieldsAt(place.part)];
    const kept: Record<string, Meaning | undefined> = {};
    for (const key in values) if (!equal(values[key], fields.get(key)?.none)) kept[key] = values[key];
    return kept;
  });
  return { vm: {}, ...Object.fromEntries(Object.entries(packed).filter(([, part]) => Object.keys(part).length > 0)) };
}

function unpack(packed: PartialSpec): Spec {
  return buildSpec(placesIn(packed), (place) => {
    const [saved, values] = [valuesAt(packed, place), { ...blankOf(declarationOf(place.part)) }];
    for (const key in saved) if (key in values) values[key] = saved[key] ?? values[key];
    return values;
  });
}

function unlessEmpty<T extends string | readonly string[]>(value: T): T | undefined {
  return value.length > 0 ? value : undefined;
}

export function toPrivateState(vm: KnownVm): PrivateState {
  const [stored, running] = [pack(vm.stored), vm.running && pack(vm.running)];
  return {
    format: FORMAT,
    platform: vm.rules.platform,
    applied: vm.applied,
    baseline: pack(vm.baseline),
    laterFields: (vm.rules.laterFields?.length ?? 0) - (vm.unread?.length ?? 0) || undefined,
    stored,
    running: JSON.stringify(running) === JSON.stringify(stored) || running,
    boot: unlessEmpty(vm.boot),
    facts: vm.facts,
    inherited: unlessEmpty(vm.inherited),
    claims: unlessEmpty(vm.claims),
    attempted: unlessEmpty(vm.attempted),
    deferred: unlessEmpty(vm.deferred),
    refused: unlessEmpty(vm.refused),
    imported: vm.imported && { untold: vm.imported.untold, volumes: vm.volumes },
  };
}

export function unseenPrivateState(platform: PlatformName): PrivateState {
  return { format: FORMAT, platform, unseen: true };
}

export function handedOverPrivateState(handover: Handover): PrivateState {
  return { format: FORMAT, platform: handover.platform, unseen: true, handover };
}

/** Undefined where the CLI sent none. Refuses one that this release, or this provider, would misread. */
export function checkPrivateState(value: unknown, platform: PlatformName | undefined): PrivateState | undefined {
  const saved = value as PrivateState | undefined | null;
  if (saved?.format === undefined) return undefined;
  if (saved.format > FORMAT) throw new Error('A newer release of Steady wrote this state. Upgrade the provider.');
  if (platform && saved.platform !== platform) {
    throw new Error(
      `This VM is on ${saved.platform}, but the provider now connects to ${platform}. ` +
        'Point the provider back, or forget the VM with "state rm".',
    );
  }
  return saved;
}

/** `volumes` is the output of that name: it is the record of ownership, since a tainted VM has no private state. */
export function fromPrivateState(saved: Saved, rules: Rules, inherits: boolean, volumes: BySlot<string>): KnownVm {
  const stored = unpack(saved.stored);
  return {
    rules,
    inherits,
    applied: saved.applied,
    baseline: unpack(saved.baseline),
    unread: rules.laterFields?.slice(saved.laterFields ?? 0),
    inherited: saved.inherited ?? [],
    volumes: saved.imported?.volumes ?? volumes,
    claims: saved.claims ?? [],
    attempted: saved.attempted ?? [],
    imported: saved.imported && { untold: saved.imported.untold },
    stored,
    running: saved.running === true ? stored : saved.running && unpack(saved.running),
    boot: saved.boot ?? '',
    facts: saved.facts,
    deferred: saved.deferred ?? [],
    refused: saved.refused ?? [],
  };
}
