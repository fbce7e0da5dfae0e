// The first-boot seed: Proxmox's cloud-init drive, or an ISO of ours. The ISO's name holds the VM's UUID, which marks
// its owner, and a digest of its content.

import type { Change } from '../../../../guests/change.ts';
import type { VmSpec } from '../../../../guests/vm/spec.ts';
import type { Cluster, Storage } from '../../cluster/cluster.ts';
import { chooseStorage, storagesFor } from '../../cluster/storage.ts';
import { isNativeSeed, isSeedIso, seedPrefix, storageOf, volumeAt } from '../../volumes/names.ts';
import { upload } from '../../wire/upload.ts';
import { needsSeedIso } from '../fields/first-boot.ts';
import { blaming, insertMedium } from './disks.ts';
import { storageBesideDisks } from './firmware.ts';
import { report, type Work, writeChanges } from './work.ts';

export function seedSlotIn(desired: VmSpec): string | undefined {
  return Object.keys(desired.disks).find((slot) => desired.disks[slot]?.kind === 'seed');
}

/** A shared storage is best, since Proxmox does not migrate a VM with a local CD. */
export async function storageForSeedIso(
  cluster: Cluster,
  node: string,
  preferred: string,
  signal: AbortSignal,
): Promise<Storage> {
  const candidates = await storagesFor(cluster, node, 'iso', signal);
  const best =
    candidates.find(({ name }) => name === preferred) ??
    candidates.find(({ name, shared }) => shared && name === cluster.defaultStorage) ??
    candidates.find(({ shared }) => shared) ??
    candidates.find(({ name }) => name === cluster.defaultStorage) ??
    candidates[0];
  return best ?? chooseStorage(cluster, node, 'iso', '', signal);
}

export function isSeedEjected({ editor, desired }: Work): boolean {
  return volumeAt(editor.vm.stored, seedSlotIn(desired) ?? '') === 'none';
}

function altersSeed({ path, part, slot }: Change, seedSlot: string): boolean {
  return (
    /^(cloud_init|ignition)\b|^nics\..*\.ipv[46]\./.test(path.join('.')) || (part === 'disks' && slot === seedSlot)
  );
}

/** Names and MACs are in a seed too, but are no reason to replace one whose content the configuration does not give. */
function showsInSeed({ path }: Change): boolean {
  return /^(name|nics\.\w+(\.mac)?)$/.test(path.join('.'));
}

export async function writeSeed(work: Work): Promise<void> {
  const { editor, changes, desired } = work;
  const slot = seedSlotIn(desired);
  if (slot === undefined) return;
  const present = volumeAt(editor.vm.stored, slot);
  const isIso = needsSeedIso(desired);
  const isStale = changes.some(
    (change) => altersSeed(change, slot) || (showsInSeed(change) && isIso === isSeedIso(present)),
  );
  if (!isStale && present !== 'none') return;
  const addition = changes.find((change) => change.part === 'disks' && change.slot === slot && change.action === 'add');
  const insert = (volume: string): Promise<void> =>
    addition
      ? writeChanges(work, { set: { [slot]: `${volume},media=cdrom` } }, [addition])
      : insertMedium(editor, slot, volume);
  const declaresStorage =
    changes.some(({ path }) => path.join('.') === `disks.${slot}.storage`) || addition !== undefined;
  const keepsKind = present === 'none' || isIso === isSeedIso(present);
  const storage = declaresStorage || keepsKind ? (desired.disks[slot]?.storage ?? '') : '';
  await (isIso ? writeIso : writeNative)(work, slot, storage, insert);
}

async function writeNative(
  work: Work,
  slot: string,
  named: string,
  insert: (volume: string) => Promise<void>,
): Promise<void> {
  const { editor } = work;
  const { cluster, vm, signal } = editor;
  const present = volumeAt(vm.stored, slot);
  if (isNativeSeed(present) && ['', storageOf(present)].includes(named)) {
    // Proxmox rebuilds the drive at each start, but not when the guest reboots by itself.
    if (editor.isRunning && vm.running.has(slot)) await editor.run('/cloudinit', [], { method: 'PUT' });
    return;
  }
  if (!present && isNativeSeed(volumeAt(vm.running, slot))) return editor.write({ revert: [slot] });
  const storage = named
    ? await chooseStorage(cluster, vm.node, 'images', named, signal).catch(blaming('disks', slot, 'storage'))
    : await storageBesideDisks(editor, 'cloud_init');
  if (present) await insertMedium(editor, slot, '');
  await insert(`${storage.name}:cloudinit`);
}

async function writeIso(
  work: Work,
  slot: string,
  preferred: string,
  insert: (volume: string) => Promise<void>,
): Promise<void> {
  const { editor } = work;
  const { cluster, vm, signal } = editor;
  const { digest, bytes } = await renderIso(work);
  const storage = await storageForSeedIso(cluster, vm.node, preferred, signal).catch(blaming('cloud_init'));
  const name = `${seedPrefix(vm.uuid)}${digest}.iso`;
  const [present, volume] = [volumeAt(vm.stored, slot), `${storage.name}:iso/${name}`];
  if (present === volume) return;

  const file = { node: vm.node, storage: storage.name, name, length: bytes.length, open: () => [bytes] };
  // The name holds the VM's UUID, so a file that has it already is this very seed.
  await report(work, volume);
  // It is small. Cut short, it might still arrive after the core has looked for it.
  await editor.toTheEnd(async () => void (await upload(cluster.api, { ...file, content: 'iso' }, editor.task)));
  // Proxmox deletes its own drive when it is ejected, but not when it is swapped.
  if (isNativeSeed(present)) await insertMedium(editor, slot, '');
  await insert(volume);
}

async function renderIso({ editor, desired: { vm, nics } }: Work): Promise<{ digest: string; bytes: Buffer }> {
  const { renderSeed, seedIso } = await import('../../../../media/seed.ts');
  const { stored, uuid } = editor.vm;
  const seed = renderSeed({
    instanceId: uuid,
    name: vm.name,
    os: vm.os,
    ignition: vm.ignition,
    cloudInit: {
      user: vm['cloud_init.user'],
      password: vm['cloud_init.password'],
      ssh_keys: vm['cloud_init.ssh_keys'],
      hostname: vm['cloud_init.hostname'],
      dns_servers: vm['cloud_init.dns_servers'],
      dns_domain: vm['cloud_init.dns_domain'],
      user_data: vm['cloud_init.user_data'],
      vendor_data: vm['cloud_init.vendor_data'],
      network_config: vm['cloud_init.network_config'],
    },
    nics: Object.entries(nics)
      .filter(([slot]) => stored.has(slot))
      .map(([slot, nic]) => ({
        slot,
        mac: stored.inner(slot, 'model').text('macaddr').toLowerCase(),
        ipv4: { address: nic['ipv4.address'], gateway: nic['ipv4.gateway'] },
        ipv6: { address: nic['ipv6.address'], gateway: nic['ipv6.gateway'] },
      })),
  });
  return { digest: seed.digest, bytes: seedIso(seed) };
}
