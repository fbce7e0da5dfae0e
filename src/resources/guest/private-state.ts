// The format of a guest's private state. Every later release must read what this one wrote.

import { type Content, type Images, NO_IMAGES } from '../../guests/images.ts';
import type { Layout } from '../../guests/layout.ts';
import type { Member } from '../../guests/members.ts';
import type { Facts, Rules } from '../../guests/rules.ts';
import { type BySlot, type PartialSpec, type Spec, valuesAt } from '../../guests/spec.ts';
import { type KnownGuest, layoutOf, type Ownership, type SeedRecord } from '../../reconcile/known-guest.ts';
import { withoutOthersSecrets } from '../../reconcile/secrets.ts';
import { blankOf, equal, type Meaning } from '../../schema/field.ts';
import { type Inputs, inputAt, isObject } from '../../schema/inputs.ts';
import { PLATFORM_NAMES, type PlatformName } from '../../schema/provider-fields.ts';
import type { Handover } from './other-providers.ts';

const FORMAT = 1;

interface Header {
  readonly format: number;
  readonly platform: PlatformName;
}

/** A guest whose create failed before Steady could read it. */
interface Unseen extends Header {
  readonly unseen: true;
}

/** A guest that another provider's state named, until Steady first reads it. */
interface HandedOver extends Unseen {
  readonly handover: Handover;
}

interface Saved extends Header {
  readonly applied: Inputs;
  readonly isHalfApplied?: true;
  readonly baseline: PartialSpec;
  /** How many of the rules' `laterFields` the baseline covers. */
  readonly laterFields?: number;
  readonly stored: PartialSpec;
  /** `true` where it equals `stored`; absent while the guest is off. */
  readonly running?: PartialSpec | true;
  readonly boot?: string;
  readonly facts: Facts;
  readonly inherited?: readonly string[];
  readonly claims?: readonly string[];
  readonly released?: readonly string[];
  readonly lost?: BySlot<string>;
  readonly attempted?: readonly string[];
  readonly deferred?: readonly string[];
  readonly refused?: readonly string[];
  readonly unplugged?: readonly string[];
  readonly awayHost?: string;
  readonly contents?: BySlot<Content>;
  readonly images?: Images['existing'];
  readonly seed?: SeedRecord;
  readonly peers?: readonly Member[];
  readonly hasAnswered?: true;
  /** `volumes` are the ones that the first apply may come to own. */
  readonly imported?: NonNullable<KnownGuest['imported']> & { readonly volumes: BySlot<string> };
  /** From a move out of `steady_cloned_vm` until the next read. */
  readonly wasClone?: true;
}

export type PrivateState = Saved | Unseen | HandedOver;

function pack(layout: Layout, spec: Spec): PartialSpec {
  const packed = layout.buildSpec<PartialSpec>(layout.placesIn(spec), (place) => {
    const [values, fields] = [valuesAt(spec, place) ?? {}, layout.fieldsAt(place.part)];
    const kept: Record<string, Meaning | undefined> = {};
    for (const key in values) if (!equal(values[key], fields.get(key)?.none)) kept[key] = values[key];
    return kept;
  });
  return { vm: {}, ...Object.fromEntries(Object.entries(packed).filter(([, part]) => Object.keys(part).length > 0)) };
}

function unpack(layout: Layout, packed: PartialSpec): Spec {
  return layout.buildSpec(layout.placesIn(packed), (place) => {
    const [saved, values] = [valuesAt(packed, place), blankOf(layout.declarationOf(place.part))];
    for (const key in saved) if (key in values) values[key] = saved[key] ?? values[key];
    return values;
  });
}

function unlessEmpty<T extends string | object>(value: T): T | undefined {
  return Object.values(value).some((each) => each !== undefined) ? value : undefined;
}

export function toPrivateState(guest: KnownGuest): PrivateState {
  const layout = layoutOf(guest);
  const [stored, running] = [pack(layout, guest.stored), guest.running && pack(layout, guest.running)];
  return {
    format: FORMAT,
    platform: guest.rules.platform,
    applied: guest.applied,
    isHalfApplied: guest.isHalfApplied,
    baseline: pack(layout, guest.baseline),
    laterFields: (guest.rules.laterFields?.length ?? 0) - (guest.unread?.length ?? 0) || undefined,
    stored,
    running: JSON.stringify(running) === JSON.stringify(stored) || running,
    boot: unlessEmpty(guest.boot),
    facts: guest.facts,
    inherited: unlessEmpty(guest.inherited),
    claims: unlessEmpty(guest.claims),
    released: unlessEmpty(guest.released),
    lost: unlessEmpty(guest.lost),
    attempted: unlessEmpty(guest.attempted),
    deferred: unlessEmpty(guest.deferred),
    refused: unlessEmpty(guest.refused),
    unplugged: unlessEmpty(guest.unplugged ?? []),
    awayHost: guest.awayHost,
    contents: unlessEmpty(guest.contents),
    images: Object.keys(guest.contents).length > 0 ? { ...guest.images.existing, ...guest.images.made } : undefined,
    seed: unlessEmpty(guest.seed),
    peers: unlessEmpty(guest.peers.filter(({ ref }) => ref)),
    hasAnswered: guest.hasAnswered,
    imported: guest.imported && { ...guest.imported, volumes: guest.volumes },
  };
}

export function unseenPrivateState(platform: PlatformName): PrivateState {
  return { format: FORMAT, platform, unseen: true };
}

export function handedOverPrivateState(handover: Handover): PrivateState {
  return { format: FORMAT, platform: handover.platform, unseen: true, handover };
}

function isWellFormed(saved: Inputs): boolean {
  const isList = (value: unknown): boolean => Array.isArray(value) && value.every((each) => typeof each === 'string');
  const isSpec = (value: unknown): boolean =>
    isObject(value) && isObject(value.vm) && Object.values(value).every(isObject);
  if (!PLATFORM_NAMES.some((name) => name === saved.platform)) return false;
  if ('unseen' in saved)
    return saved.handover === undefined || typeof inputAt(saved, ['handover', 'reference']) === 'string';
  const { applied, facts, lost = {}, baseline, stored, running = true, imported = { untold: [], volumes: {} } } = saved;
  const { contents = {}, images = {}, seed = {}, peers = [] } = saved;
  return (
    Array.isArray(peers) &&
    peers.every((peer) => isObject(inputAt(peer, ['waitFor']))) &&
    [contents, images].every((table) => isObject(table) && Object.values(table).every(isObject)) &&
    [applied, facts, lost, seed, inputAt(imported, ['volumes'])].every(isObject) &&
    [baseline, stored, running === true ? stored : running].every(isSpec) &&
    isList(inputAt(imported, ['untold'])) &&
    ['inherited', 'claims', 'released', 'attempted', 'deferred', 'refused', 'unplugged'].every((key) =>
      isList(saved[key] ?? []),
    )
  );
}

/** Undefined where the CLI sent none. Refuses one that this release, or this provider, would misread. */
export function checkPrivateState(value: unknown, platform: PlatformName | undefined): PrivateState | undefined {
  if (!isObject(value) || value.format === undefined) return undefined;
  const saved = value as unknown as PrivateState;
  if (saved.format > FORMAT) throw new Error('A newer release of Steady wrote this state. Upgrade the provider.');
  if (!isWellFormed(value)) {
    throw new Error(
      'Its private state is damaged. Restore the state file, or use "state rm" and import the guest again.',
    );
  }
  if (platform && saved.platform !== platform) {
    throw new Error(
      `This guest is on ${saved.platform}, but the provider now connects to ${platform}. ` +
        'Point the provider back, or forget the guest with "state rm".',
    );
  }
  return saved;
}

export function fromPrivateState(saved: Saved, rules: Rules, inherits: boolean, ownership: Ownership): KnownGuest {
  const { layout } = rules.kind;
  const stored = unpack(layout, saved.stored);
  return withoutOthersSecrets({
    rules,
    inherits,
    applied: saved.applied,
    isHalfApplied: saved.isHalfApplied,
    baseline: unpack(layout, saved.baseline),
    unread: rules.laterFields?.slice(saved.laterFields ?? 0),
    inherited: saved.inherited ?? [],
    ...ownership,
    volumes: saved.imported?.volumes ?? ownership.volumes,
    unmarked: [],
    released: saved.released ?? [],
    lost: saved.lost ?? {},
    claims: saved.claims ?? [],
    attempted: saved.attempted ?? [],
    imported: saved.imported && { untold: saved.imported.untold, isHandedOver: saved.imported.isHandedOver },
    stored,
    running: saved.running === true ? stored : saved.running && unpack(layout, saved.running),
    boot: saved.boot ?? '',
    facts: saved.facts,
    deferred: saved.deferred ?? [],
    refused: saved.refused ?? [],
    unplugged: saved.unplugged,
    awayHost: saved.awayHost,
    contents: saved.contents ?? {},
    images: { ...NO_IMAGES, existing: saved.images ?? {} },
    seed: saved.seed ?? {},
    peers: saved.peers ?? [],
    hasAnswered: saved.hasAnswered,
  });
}
