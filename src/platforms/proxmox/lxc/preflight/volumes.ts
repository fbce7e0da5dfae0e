// Mounts, clones and migrations, against the storages.

import type { Difference } from '../../../../guests/change.ts';
import { ROOT_SLOT } from '../../../../guests/container/fields.ts';
import type { Problem } from '../../../../schema/problem.ts';
import { listInWords, pathText } from '../../../../schema/problem.ts';
import { KiB } from '../../../../schema/units.ts';
import { flagOf, rowOf } from '../../../shared/rows.ts';
import { findVolume, holdsFiles, storageNamed } from '../../cluster/storage.ts';
import type { VmConfig } from '../../cluster/vms.ts';
import { isBorrowedAt, readSnapshots, titleOf, vmPath } from '../../cluster/vms.ts';
import { checkCloneSource, checkNoSnapshots, checkStorage } from '../../guest/checks.ts';
import { readStatus } from '../../guest/power.ts';
import {
  baseOf,
  formatOf,
  isFile,
  KEEPER_IDS,
  MOUNT_KEY,
  storageOf,
  volumeAt,
  volumesIn,
} from '../../volumes/names.ts';
import { storageOfClone } from '../create.ts';
import { isHostPath } from '../fields/mounts.ts';
import { storageMap } from '../placement.ts';
import { missingVolume } from '../update/mounts.ts';
import type { Context } from './context.ts';

// A file system's own tables take more than this.
const MOST_OF_BLANK = 64 * KiB;
const KEEPS_SNAPSHOTS = ['zfspool', 'btrfs'];

export async function checkMount(context: Context, difference: Difference): Promise<void> {
  const { desired, guest, nodes, policy } = context;
  const { slot, action } = difference;
  const mount = desired.mounts[slot];
  if (mount?.kind !== 'volume' || action === 'remove') return;
  if (mount.attach) return action === 'add' ? checkAttachment(context, slot, mount.attach) : undefined;
  const key = difference.action === 'set' ? difference.key : '';
  if (action !== 'add' && key !== 'storage' && !(guest && key === 'size')) return;
  const named = mount.storage || (guest ? '' : policy['clone.storage']);
  // A new root is made where the image is, and then migrates.
  for (const node of new Set(action === 'add' && slot === ROOT_SLOT ? nodes : [nodes[1]]))
    await checkStorage(context, node, named, ['mounts', slot, 'storage'], 'rootdir');
}

async function checkAttachment(context: Context, slot: string, name: string): Promise<void> {
  const { cluster, desired, nodes, problems, signal } = context;
  const found = await findVolume(cluster, nodes[1], name, ['images', 'rootdir'], signal);
  if (!found) return void problems.push(missingVolume(slot, name, nodes[1]));
  const { volume, used, owner } = found;
  const say = (message: string): number => problems.push({ path: ['mounts', slot, 'attach'], message });
  const storage = await storageNamed(cluster, nodes[1], storageOf(volume), signal);
  const isBlank = owner === String(KEEPER_IDS.blank) && used !== undefined && used < MOST_OF_BLANK;
  if (isFile(volume) || formatOf(volume) !== 'raw' || (isBlank && desired.vm.power !== 'off'))
    say(`${volume} has no file system that a container could mount. Give its steady_disk file_system = true.`);
  else if (!storage?.content.includes('rootdir'))
    say(`The storage of ${volume} lacks the content type "Container". Enable that, or use another storage.`);
}

export async function checkClone(context: Context, source: VmConfig): Promise<void> {
  const { cluster, policy, nodes, problems, signal } = context;
  const { 'clone.linked': isLinked, 'clone.snapshot': snapshot } = policy;
  // The same run may stop the source, or make it a template.
  const say = (key: string, message: string): number =>
    problems.push({ path: ['clone', key], message, missing: { kind: 'guest', name: policy.source } });
  await checkCloneSource(context, source, ['clone', 'container']);
  if (problems.some(({ path }) => pathText(path) === 'clone.snapshot')) return;
  for (const slot of source.running.keys(MOUNT_KEY).filter((key) => isHostPath(source.running.inner(key, 'file'))))
    say(
      'container',
      `Proxmox VE cannot clone a container with a host path. Remove ${slot} from ${titleOf(source)}, and give it to the clone.`,
    );

  if (!isLinked && !snapshot && (await readStatus(cluster.api, source, signal)).power !== 'off')
    say(
      'container',
      `Proxmox VE cannot copy a container that runs. Stop ${titleOf(source)}, or clone a snapshot of it.`,
    );
  if (!isLinked) {
    const storage = storageOfClone(cluster, source, context);
    if (storage)
      for (const node of new Set(nodes)) await checkStorage(context, node, storage, ['clone', 'storage'], 'rootdir');
    return;
  }
  const params = { feature: 'clone', snapname: snapshot || undefined };
  const storages = await Promise.all(
    source.running
      .keys(MOUNT_KEY)
      .map((key) => storageNamed(cluster, source.node, storageOf(volumeAt(source.running, key)), signal)),
  );
  // A linked clone in a file would be qcow2, which no container can mount.
  if (
    storages.some((each) => each && holdsFiles(each)) ||
    !flagOf(rowOf(await cluster.api.get(vmPath(source, '/feature'), params, signal)).hasFeature)
  )
    say(
      'linked',
      `${titleOf(source)} can have no linked clones. That takes a template on LVM-thin, ZFS, Btrfs or Ceph. Remove linked.`,
    );
  else if (nodes[0] !== nodes[1] && storages.some((each) => !each?.shared))
    say(
      'linked',
      `The template is on storage local to ${nodes[0]}, which a linked clone cannot leave. Remove linked, or host.`,
    );
}

export async function checkMigration(context: Context): Promise<void> {
  const { cluster, desired, differences, origin, nodes, problems, signal } = context;
  if (!origin) return;
  const say = (message: string, more: Partial<Problem> = {}): number =>
    problems.push({ path: ['host'], message, ...more });
  const [snapshots, pairs] = await Promise.all([
    readSnapshots(cluster.api, origin, signal),
    storageMap(cluster, origin, desired, signal),
  ]);
  const copied: string[] = [];
  for (const [slot, volume] of volumesIn(origin.stored)) {
    if (differences.some((each) => each.slot === slot && each.action === 'remove')) continue;
    if (!storageOf(volume)) {
      if (!origin.stored.inner(slot, 'file').flag('shared'))
        say(
          `${slot} is a path on ${nodes[0]}. If ${nodes[1]} has it too, first apply shared = true to it. Otherwise remove it.`,
        );
      continue;
    }
    const from = await storageNamed(cluster, nodes[0], storageOf(volume), signal);
    const to = await storageNamed(cluster, nodes[1], pairs.get(storageOf(volume)) ?? storageOf(volume), signal);
    if (!to)
      say(`${nodes[1]} has no storage "${storageOf(volume)}" for ${slot}. Give the mount a storage that it has.`);
    if (!from || !to || from.shared) continue;
    copied.push(slot);
    if (baseOf(volume) || isBorrowedAt(origin, origin.stored, slot))
      say(
        `Proxmox VE cannot migrate ${volume} (${slot}), which is local to ${nodes[0]}. ${baseOf(volume) ? 'Move it to another storage' : 'Detach it'} first.`,
      );
    if ((from.type === 'zfspool') !== (to.type === 'zfspool'))
      say(
        `Proxmox VE cannot copy ${slot} from "${from.name}" to "${to.name}". Move it to a storage that both nodes have first.`,
      );
    const holders = snapshots.filter(([, config]) => volumesIn(config).some(([, each]) => each === volume));
    for (const [name] of KEEPS_SNAPSHOTS.includes(from.type) ? [] : holders)
      say(`Proxmox VE cannot migrate ${slot} with its snapshot "${name}". Delete it first.`, {
        takenBy: `${origin.id}/${name}`,
        isFirm: true,
      });
  }
  if (copied.length > 0)
    say(`The migration copies ${listInWords(copied)} to ${nodes[1]}, and then deletes the originals.`, {
      warning: true,
    });
}

export async function checkTemplate(context: Context): Promise<void> {
  const { cluster, desired, nodes, problems, signal } = context;
  for (const [slot, { storage }] of Object.entries(desired.mounts)) {
    if ((await storageNamed(cluster, nodes[1], storage || cluster.defaultStorage, signal))?.type === 'lvm')
      problems.push({
        path: ['template'],
        message: `Plain LVM holds no templates. Move mounts.${slot} to another storage.`,
      });
  }
  await checkNoSnapshots(context);
}
