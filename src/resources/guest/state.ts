// Between what Steady knows of a guest and the state that the CLI keeps.

import type { GuestKind } from '../../guests/kind.ts';
import type { GuestAddresses, GuestRef, Observation } from '../../guests/observation.ts';
import type { Interface, LastChange, Outputs } from '../../guests/outputs.ts';
import type { BySlot } from '../../guests/spec.ts';
import { formatMark, keptVolumes, parseMark } from '../../guests/volumes.ts';
import type { Condemned } from '../../lifecycle/destruction.ts';
import type { GuestContext, Session } from '../../lifecycle/session.ts';
import { loadRules } from '../../platforms/registry.ts';
import type { Instance, ObjectValue } from '../../plugin/api.ts';
import { pendingOn } from '../../reconcile/equivalence.ts';
import { firstAddress } from '../../reconcile/interfaces.ts';
import type { KnownGuest, Ownership } from '../../reconcile/known-guest.ts';
import { memberOf, withAnswer } from '../../reconcile/readiness.ts';
import { inputsInState } from '../../reconcile/record.ts';
import { PENDING_SEED } from '../../reconcile/seed-plan.ts';
import { type Inputs, inputAt } from '../../schema/inputs.ts';
import { mapValues } from '../../schema/tree.ts';
import { planNotesIn } from '../plan-notes.ts';
import { checkPrivateState, fromPrivateState, toPrivateState } from './private-state.ts';

export const STATE_VERSION = 1;

/** One of the guest resources, in one provider. */
export interface GuestResource {
  readonly session: Session;
  readonly kind: GuestKind;
  /** Whether a guest with these inputs leaves alone what they do not mention. */
  inherits(inputs: Inputs): boolean;
}

export function contextOf({ session, kind }: GuestResource): Promise<GuestContext> {
  return session.contextFor(kind.type);
}

/** How messages name the guest. */
export function subjectOf({ kind: { noun } }: GuestResource, { name }: Inputs): string {
  return typeof name === 'string' ? `${noun} "${name}"` : `a ${noun} whose name is not known yet`;
}

export function outputsIn(state: ObjectValue): Outputs {
  const outputs = state as unknown as Outputs;
  return {
    id: outputs.id,
    uuid: outputs.uuid,
    current_host: outputs.current_host,
    power_state: outputs.power_state,
    ipv4_address: outputs.ipv4_address,
    ipv6_address: outputs.ipv6_address,
    last_change: outputs.last_change,
    bios_uuid: outputs.bios_uuid ?? null,
    volumes: outputs.volumes ?? {},
    disk_uuids: outputs.disk_uuids ?? null,
    volume_marks: outputs.volume_marks ?? null,
    pending_deletion: outputs.pending_deletion ?? null,
    interfaces: outputs.interfaces ?? {},
    pending_restart: outputs.pending_restart ?? [],
  };
}

export function ownershipIn(state: ObjectValue): Ownership {
  const { volumes, volume_marks: marks, pending_deletion: pending } = outputsIn(state);
  return {
    volumes,
    marks: mapValues(marks ?? {}, parseMark),
    pending: (pending ?? []).map(({ slot, volume, host, mark }) => ({
      slot,
      id: volume,
      host: host || undefined,
      mark: parseMark(mark),
    })),
  };
}

/** Undefined if private state holds no reading of the guest. */
export async function recall(
  { session, kind, inherits }: GuestResource,
  { state, privateState }: Instance,
): Promise<KnownGuest | undefined> {
  const saved = checkPrivateState(privateState, session.platform);
  if (!saved || 'unseen' in saved) return undefined;
  const guest = fromPrivateState(
    saved,
    await loadRules(saved.platform, kind.type),
    inherits(saved.applied),
    ownershipIn(state),
  );
  return { ...guest, images: session.images.seenFrom(guest.images.existing) };
}

/** What destroying the guest goes by. Private state adds to it, where there is any. */
export function condemnedIn({ session, kind }: GuestResource, { state, privateState }: Instance): Condemned {
  const { id, uuid, current_host: host, volumes } = outputsIn(state);
  const kept = keptVolumes(kind.layout.drives, state, volumes).map(([slot]) => slot);
  const saved = checkPrivateState(privateState, session.platform);
  const known = saved && !('unseen' in saved) ? saved : undefined;
  return {
    ...ownershipIn(state),
    // What the guest does not own outlives it, wherever it has been moved.
    volumes: Object.fromEntries(Object.entries(volumes).filter(([slot]) => !kept.includes(slot))),
    id,
    uuid,
    host: host ?? '',
    name: String(state.name),
    inputs: state,
    facts: known?.facts ?? {},
    isProtected: [state.protect, known?.applied.protect, known?.stored.vm.protect].includes(true),
    isForced: state.force_destroy === true,
    foreignSeed: known?.seed?.foreign,
    spared: planNotesIn(privateState).spared ?? [],
    announced: planNotesIn(privateState).announced,
  };
}

export function outputsOf(
  guest: KnownGuest,
  observed: Observation,
  interfaces: BySlot<Interface>,
  lastChange: LastChange | null,
): Outputs {
  const volumes = guest.imported ? {} : guest.volumes;
  return {
    id: observed.id,
    uuid: observed.uuid,
    bios_uuid: guest.rules.kind.type === 'vm' ? (observed.biosUuid ?? observed.uuid) : null,
    current_host: observed.host,
    power_state: observed.power,
    volumes,
    volume_marks: mapValues(volumes, (_, slot) => formatMark(guest.marks[slot])),
    disk_uuids: diskUuidsOf(guest, observed),
    pending_deletion: guest.pending.map(({ slot, id, host = '', mark }) => ({
      slot,
      volume: id,
      host,
      mark: formatMark(mark),
    })),
    interfaces,
    ipv4_address: firstAddress(interfaces, 'ipv4') as string | null,
    ipv6_address: firstAddress(interfaces, 'ipv6') as string | null,
    pending_restart: [...pendingOn(guest), ...(guest.seed.isPending ? [PENDING_SEED] : [])].sort(),
    last_change: lastChange,
  };
}

/** Without the disks that others attach and detach, such as a CSI driver. */
function diskUuidsOf({ volumes, applied }: KnownGuest, { diskUuids }: Observation): BySlot<string> | null {
  const isOurs = ([slot]: [string, string]): boolean =>
    slot in volumes || Boolean(inputAt(applied, ['disks', slot, 'attach']));
  return diskUuids ? Object.fromEntries(Object.entries(diskUuids).filter(isOurs)) : null;
}

/** The guest with what this run has heard of its restart group, which in turn hears of the guest. */
export function withGroup(
  { restartGroups }: Session,
  known: KnownGuest,
  ref: GuestRef,
  addresses: GuestAddresses | undefined,
): KnownGuest {
  const guest = withAnswer(known, addresses);
  const member = memberOf(guest, ref);
  restartGroups.note(member);
  return { ...guest, peers: restartGroups.peersOf(member, guest.peers) };
}

/** State that says how the guest is now. */
export function instanceOf(guest: KnownGuest, outputs: Outputs): Instance {
  return {
    state: { ...inputsInState(guest), ...outputs } as unknown as ObjectValue,
    privateState: toPrivateState(guest),
  };
}
