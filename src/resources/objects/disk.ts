import { provisioning } from '../../guests/vm/vsphere-fields.ts';
import { isSameVolume, type Use, type VolumeRef } from '../../guests/volumes.ts';
import { type Ending, foresee, keepsAny } from '../../lifecycle/deletion.ts';
import type { Need } from '../../lifecycle/ledger.ts';
import { discardRetiredImages } from '../../lifecycle/retired-images.ts';
import type { DiskRequest, StandaloneVolume } from '../../platforms/objects.ts';
import { UNKNOWN } from '../../plugin/api.ts';
import { choice, count, flag } from '../../schema/codecs.ts';
import { creation, group, option, sticky } from '../../schema/field.ts';
import { listInWords, neverShrinks, type Problem } from '../../schema/problem.ts';
import type { Tree } from '../../schema/tree.ts';
import { formatSize, KiB, sizeFrom } from '../../schema/units.ts';
import { timeouts } from './common-fields.ts';
import { CONTENT_INPUTS, checkContent, contentFields, contentIn, contentNeeds } from './disk-content.ts';
import type { Context, Farewell, ObjectType } from './object-type.ts';
import {
  deleteVolume,
  makeVolume,
  namesOf,
  needsOfName,
  outputsOfVolume,
  placementFields,
  placementOf,
  readMark,
  recordMark,
  referenceIn,
  reviewVolume,
  uniqueName,
  volumeName,
  volumeOutputs,
  volumeStakes,
  withScrapDiscarded,
} from './volumes.ts';

export const diskFields = {
  size: sticky(
    sizeFrom(KiB),
    'Capacity, such as `"20GiB"`. It grows in place and never shrinks. Unset: that of its content.',
  ),
  ...contentFields,
  name: creation(volumeName, "The volume's name, to which the platform may add. Unset: a random one."),
  ...placementFields,
  format: sticky(choice('', 'raw', 'qcow2', 'vmdk'), "The volume's format. Unset: what suits the storage."),
  file_system: creation(flag, 'Format it, so that a container can mount it. Proxmox VE then chooses its name.'),
  protect: option(flag, 'Refuse to destroy the disk.'),
  proxmox: group('Settings for Proxmox VE. Other platforms ignore them.', {
    owner_id: creation(
      count(0, 999_999_999),
      "The VMID in the volume's name, such as the one that a CSI driver expects. No guest may ever have it. Unset: 999999999.",
    ),
  }),
  vsphere: group('Settings for vSphere. Other platforms ignore them.', {
    provisioning: creation(provisioning, 'How it takes its space. Unset: thin. VMs share only an `eager_zeroed` disk.'),
  }),
  timeouts,
};

const NEVER: Ending = () => false;
/** Of a disk that has had no guest from before Steady marked every attachment, as an imported one may have. */
const MARKED = { attachments: 'marked' };

function requestFor(settings: Tree<typeof diskFields>): DiskRequest {
  const { name, size, format, file_system: hasFileSystem, proxmox, vsphere, ...place } = settings;
  return {
    name: name || uniqueName('disk'),
    size,
    format: format || undefined,
    content: contentIn(settings),
    hasFileSystem,
    ownerId: proxmox.owner_id || undefined,
    provisioning: vsphere.provisioning || undefined,
    ...placementOf(place),
  };
}

async function usesOf(disk: VolumeRef, { session, task }: Context): Promise<readonly Use[]> {
  return (await session.usage.find(({ volume }) => isSameVolume(volume, disk), task)).uses;
}

async function possibleOwners(disk: VolumeRef, context: Context): Promise<Use[]> {
  return (await usesOf(disk, context)).filter(({ as, isBorrowed }) => as === 'disk' && !isBorrowed);
}

/**
 * A guest that Steady attached it to may go in this run, and be planned only afterwards. One that got it by hand
 * fails the plan, unless that is a `destroy`, which drift never blocks.
 */
async function foreseeDeletion(disk: VolumeRef, context: Context, isReplaced: boolean): Promise<Farewell> {
  const { session, task, memory } = context;
  const verdict = await reviewVolume(disk, NEVER, context);
  const isCertain = ({ isBorrowed, isByHand = !isBorrowed }: Use): boolean =>
    isByHand && session.ledger.hasRefreshed && memory.mark?.attachments === MARKED.attachments;
  // The CLI drops the warnings of a `-replace`.
  const staysInSnapshot = ({ as, user, at }: Use): boolean =>
    as === 'snapshot' && isReplaced && session.ledger.hasRefreshed && !session.ledger.isVacating(`${user.id}/${at}`);
  const isClear = (problems: Problem[]): boolean => problems.every(({ warning }) => warning);
  const problems = await session.activity.outlast(
    async () => foresee(session, verdict, (use) => staysInSnapshot(use) || (use.as === 'disk' && isCertain(use))),
    isClear,
    task.signal,
  );
  return { problems, isKept: keepsAny(verdict) };
}

export const disk: ObjectType<typeof diskFields, StandaloneVolume> = {
  noun: 'disk',
  satisfies: 'volume',
  isData: true,
  description: 'A disk that outlives guests. A VM or container takes it with `attach`. No edit replaces it.',
  fields: diskFields,
  outputs: volumeOutputs,

  check: ({ file_system: hasFileSystem, name, format, proxmox }) =>
    Object.entries({ name, format, 'proxmox.owner_id': proxmox.owner_id }).flatMap(([key, value]) =>
      hasFileSystem && value && value !== 'raw'
        ? {
            path: key.split('.'),
            message: `Proxmox VE chooses the ${key} of a disk that it formats. Remove ${key}, or file_system.`,
          }
        : [],
    ),
  checkNew: (settings, session) => [
    ...checkContent(settings, session),
    ...(settings.file_system && (session.platform ?? 'proxmox') !== 'proxmox'
      ? [{ path: ['file_system'], message: 'Only Proxmox VE formats disks, for its containers. Remove this.' }]
      : []),
  ],

  async review({ before, after, state, memory, changes, isKnown, lookUp }) {
    // An unknown value is judged when the CLI plans again at apply.
    const fixed = (['name', 'storage', 'host', 'format', 'file_system', ...CONTENT_INPUTS] as const).filter(
      (name) => changes(name) && after[name] !== '',
    );
    const problems: Problem[] = fixed.map((name) => ({
      path: [name],
      message: `A disk keeps its ${name} for life. Undo this edit, or make a second disk and copy the data.`,
    }));
    const owner = after.proxmox.owner_id;
    // An imported disk may be told the id that it has.
    if (
      owner &&
      owner !== before.proxmox.owner_id &&
      !String(state.id).includes(`vm-${owner}-`) &&
      /\bvm-\d+-/.test(String(state.id))
    )
      problems.push({
        path: ['proxmox', 'owner_id'],
        message: 'A disk keeps its owner id for life. Undo this edit, or make a second disk and copy the data.',
      });
    // An imported disk may be told what it has.
    if (before.vsphere.provisioning && after.vsphere.provisioning && changes('vsphere'))
      problems.push({
        path: ['vsphere', 'provisioning'],
        message: 'A disk keeps its provisioning for life. Undo this edit, or make a second disk and copy the data.',
      });
    const capacity = Number(state.capacity);
    if (isKnown('size') && after.size > 0 && after.size < Math.min(before.size, capacity))
      problems.push(neverShrinks(['size'], 'The disk', formatSize(capacity)));
    const holders = after.size > capacity ? await lookUp((context) => usesOf(referenceIn(state), context)) : undefined;
    const attached = holders?.filter(({ as }) => as === 'disk') ?? [];
    const refusal =
      holders &&
      (await lookUp(({ session, task }) =>
        session.driver.objects.disks.whyFixed({ ...referenceIn(state), holders }, task),
      ));
    if (refusal) problems.push({ path: ['size'], message: refusal });
    else if (attached.length > 0)
      problems.push({
        path: ['size'],
        message: `This also grows the disk in ${namesOf(attached)}, without a restart.`,
        warning: true,
      });
    if (memory.owners) {
      const message = `It is attached to ${listInWords(memory.owners)}. Applying marks it there as this resource's, so that it is not deleted with that guest.`;
      problems.push({ path: [], message, warning: true });
    }
    // The CLI applies only what differs from state.
    return { problems, outputs: changes('size') || memory.owners ? { capacity: UNKNOWN } : undefined };
  },

  describe: (found) => ({
    observed: {
      size: found.size,
      storage: found.storage,
      format: (['raw', 'qcow2', 'vmdk'] as const).find((format) => format === found.format),
    },
    outputs: outputsOfVolume(found),
    mark: found.mark,
  }),
  // One that was grown by hand satisfies its size, and one that was moved is followed.
  drift: ({ size = 0 }, settings) => (size < settings.size ? { size } : {}),

  ...volumeStakes,
  needs(settings, state, written) {
    const { id, host } = referenceIn(state ?? {});
    const ownership: Need[] = [{ kind: 'ownership', name: id, host, path: [], claim: 'has' }];
    if (state) return [...volumeStakes.needs(settings, state), ...ownership];
    const isPlain = ['format', 'file_system', 'proxmox'].every((name) => written[name] === null);
    return [
      ...volumeStakes.needs(settings, state),
      ...contentNeeds(settings),
      ...(isPlain ? needsOfName('disk', settings, written) : []),
    ];
  },
  losses: (state) => volumeStakes.losses(state).flatMap((loss) => [loss, { ...loss, kind: 'attachment' } as const]),
  preflight: (settings, _, { session, task }) => session.driver.objects.disks.preflight(requestFor(settings), task),
  foresee: foreseeDeletion,

  async find(state, context) {
    const { session, task, memory } = context;
    const found = await session.driver.objects.disks.find(referenceIn(state, memory.mark), task);
    // What told it from a stranger in its old place does not hold in the new one.
    const hasMoved = found && memory.mark && found.id !== state.id;
    return hasMoved ? { ...found, mark: { ...(await readMark(found, context)), ...found.mark } } : found;
  },
  async adopt(_, found, context) {
    await recordMark(found, context);
    const owners = await possibleOwners(found, context);
    if (owners.length > 0) context.memory.owners = owners.map((use) => namesOf([use]));
    return {};
  },
  create(settings, context) {
    context.memory.mark = MARKED;
    const [{ disks }, request] = [context.session.driver.objects, requestFor(settings)];
    return makeVolume(
      context,
      (making) => disks.create(request, making, context.task),
      () => disks.preflight(request, context.task),
    );
  },

  async update(found, { size }, context) {
    const { session, task, memory } = context;
    if (size <= found.size && !memory.owners) return found;
    // Both steps write to the guests that have it, which the same run may be updating.
    const guests = (await usesOf(found, context)).map(({ user }) => user.id);
    return session.ordering.holding(guests, task.signal, async () => {
      for (const use of memory.owners ? await possibleOwners(found, context) : [])
        await session.driver.volumes.disown(use, task);
      if (size <= found.size) return found;
      const held = { ...found, holders: await usesOf(found, context) };
      return withScrapDiscarded(context, (making) => session.driver.objects.disks.grow(held, size, task, making));
    });
  },
  async delete(found, context) {
    await deleteVolume(found, NEVER, context);
    await discardRetiredImages(context.session, context.task);
  },
};
