// Inputs that cannot go together, and conflicts between a container's settings.

import type { Inputs } from '../../schema/inputs.ts';
import { inputAt } from '../../schema/inputs.ts';
import type { Problem } from '../../schema/problem.ts';
import { flawOfKeys } from '../../schema/ssh-keys.ts';
import { mapValues } from '../../schema/tree.ts';
import type { Difference } from '../change.ts';
import { Contradictions } from '../contradictions.ts';
import type { Intent } from '../kind.ts';
import type { BySlot } from '../spec.ts';
import { ROOT_SLOT } from './fields.ts';
import type { ContainerSpec, Mount, PartialContainerSpec } from './spec.ts';
import { containerLayout } from './spec.ts';

export function findContradictions(written: Inputs, intent: Intent<PartialContainerSpec>): Problem[] {
  const found = new Contradictions(written);
  found.checkCommon(containerLayout, intent, ['mp', 'net', 'dev']);
  found.atMostOne([], ['clone', 'image']);
  for (const key of ['ssh_keys', 'password', 'password_wo'].filter(
    (each) => found.isSet(['clone']) && found.isSet([each]),
  ))
    found.refuse([key], "A clone keeps its source's keys and password. Remove this, or use image instead of clone.");
  if (intent.policy['wait_for.cloud_init'])
    found.refuse(['wait_for', 'cloud_init'], 'A container has no cloud-init. Wait for an address instead.');
  const flaw = flawOfKeys(intent.declared.vm.ssh_keys ?? []);
  if (flaw) found.refuse(['ssh_keys'], flaw);

  for (const [slot, mount] of Object.entries(intent.declared.mounts ?? {})) {
    const at = ['mounts', slot];
    const refuse = (keys: readonly (keyof Mount)[], message: (key: string) => string): void => {
      for (const key of keys.filter((each) => found.isSet([...at, each]))) found.refuse([...at, key], message(key));
    };
    found.atMostOne(at, ['attach', 'host_path']);
    if (slot === ROOT_SLOT)
      refuse(['path', 'attach', 'host_path'], (key) => `rootfs is the container's own volume, at "/". Remove ${key}.`);
    if (slot === ROOT_SLOT && mount.backup === false)
      found.refuse([...at, 'backup'], 'rootfs is always backed up. Remove this.');
    if (mount.attach !== undefined || mount.kind === 'device')
      refuse(['size', 'storage'], (key) => `Only a volume that the container owns takes ${key}. Remove it here.`);
    if (mount.kind === 'device') refuse(['backup'], () => 'Proxmox VE backs up only volumes. Remove this.');
    else if (inputAt(written, [...at, 'host_path']) === null)
      refuse(['shared'], () => 'Only a host_path takes this. Remove it.');
  }
  return found.problems;
}

interface Request {
  readonly desired: ContainerSpec;
  readonly differences: readonly Difference[];
}

export function checkContainer({ desired, differences }: Request): Problem[] {
  return differences.flatMap((difference) => {
    const { part, slot, path } = difference;
    const writes = (key: string): boolean =>
      difference.action === 'add' || (difference.action === 'set' && difference.key === key);
    if (part === 'nics' && writes('name')) {
      const twin = twinOf(desired.nics, slot, (nic, each) => nic.name || interfaceNameOf(each));
      return twin ? { path: [part, slot, 'name'], message: `${twin} has this name too. Give each NIC its own.` } : [];
    }
    const mount = part === 'mounts' ? desired.mounts[slot] : undefined;
    if (!mount) return [];
    if (writes('quota') && mount.quota && !desired.vm.privileged)
      return { path: [part, slot, 'quota'], message: 'Only a privileged container can have quotas. Remove this.' };
    if (!writes('path')) return [];
    if (slot === ROOT_SLOT) return desired.vm.image ? [] : NO_SOURCE;
    if (['', '/'].includes(mount.path))
      return { path, message: 'A mount needs a path below "/". Add one such as path = "/srv".' };
    const twin = twinOf(desired.mounts, slot, (each) => each.path);
    return twin ? { path: [part, slot, 'path'], message: `${twin} is mounted there too. Give each its own path.` } : [];
  });
}

const NO_SOURCE: Problem = {
  path: ['image'],
  message: 'A new container needs a source. Give image, or clone = { container = "TEMPLATE" }.',
};

export function interfaceNameOf(slot: string): string {
  return slot.replace('net', 'eth');
}

function twinOf<T>(devices: BySlot<T>, slot: string, keyOf: (device: T, slot: string) => string): string | undefined {
  const keys = mapValues(devices, keyOf);
  return Object.keys(keys).find((each) => each !== slot && keys[each] === keys[slot]);
}
