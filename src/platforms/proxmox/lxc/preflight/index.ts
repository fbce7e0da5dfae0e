// Look-ups before anything is written.

import type { Difference } from '../../../../guests/change.ts';
import type { ContainerFamily, ContainerSpec } from '../../../../guests/container/spec.ts';
import type { Values } from '../../../../schema/field.ts';
import type { Problem } from '../../../../schema/problem.ts';
import { pathText } from '../../../../schema/problem.ts';
import type { Proposal } from '../../../driver.ts';
import type { Task } from '../../../task.ts';
import type { Cluster } from '../../cluster/cluster.ts';
import { findVm, guestById } from '../../cluster/vms.ts';
import { checkAround } from '../../guest/around.ts';
import { checkHost, checkId, checkPool } from '../../guest/checks.ts';
import { checkHaShutdown } from '../../guest/ha.ts';
import { NEWEST_KNOWN_RELEASE } from '../../guest/native-values.ts';
import { checkNetwork } from '../../guest/network-checks.ts';
import { sets } from '../../guest/patch.ts';
import type { Access, Need, Privileges } from '../../guest/privileges.ts';
import { aclPathOf, commonNeeds, missingPrivileges, onlyRootMay } from '../../guest/privileges.ts';
import { missingImage } from '../create.ts';
import { families, isKnownKey } from '../fields/native.ts';
import { isRootOnlySetting, settingRules } from '../fields/settings.ts';
import type { ContainerFamilyRules } from '../fields/types.ts';
import { findImage, nodeForNewContainer } from '../placement.ts';
import type { Context } from './context.ts';
import { checkClone, checkMigration, checkMount, checkTemplate } from './volumes.ts';

export async function preflight(
  cluster: Cluster,
  proposal: Proposal<ContainerSpec>,
  { signal }: Task,
): Promise<Problem[]> {
  const { guest, desired, policy, differences } = proposal;
  const { host } = desired.vm;
  const known = cluster.api.user === 'root@pam' ? [] : differences.flatMap((each) => rootOnly(each, desired));
  known.push(...differences.flatMap((each) => beyondAscii(each, desired)));
  if (guest && proposal.shutsDown && !policy.force_shutdown)
    known.push(...(await checkHaShutdown(cluster, guest.id, signal)));
  if (guest && differences.length === 0 && !proposal.starts) return known;
  const badHost = host && (await checkHost(cluster, host, signal));
  if (badHost) return [...known, badHost];

  const source = !guest && policy.source ? await findVm(cluster, policy.source, signal, true) : undefined;
  const origin = guest ? await guestById(cluster, guest.id, signal) : source;
  const first = origin?.node ?? (await nodeForNewContainer(cluster, desired, signal));
  const nodes = [first, host || first] as const;
  const context: Context = { ...proposal, cluster, signal, origin, nodes, problems: known, needs: needsOf(proposal) };
  // Proxmox stores a write, and then fails if any NIC has no bridge. So every one has to fit.
  const [permissions] = await Promise.all([
    cluster.permissions.lately(signal),
    checkId(context),
    checkAround(context),
    source ? checkClone(context, source) : !guest && checkImage(context),
    guest && sets(differences, 'host') && checkMigration(context),
    ...differences.map((difference) => (difference.part === 'mounts' ? checkMount : checkSetting)(context, difference)),
    ...Object.keys(desired.nics).map((slot) => checkNetwork(context, slot)),
  ]);
  return [...context.problems, ...missingPrivileges(context.needs, permissions, cluster.api.user, !guest)];
}

function familyOf({ part }: Difference): ContainerFamilyRules | undefined {
  return families[part as ContainerFamily];
}

function rootOnly(difference: Difference, desired: ContainerSpec): Problem[] {
  const key = difference.action === 'set' ? difference.key : '';
  const isRootOnly = familyOf(difference)?.isRootOnly(difference, desired) ?? isRootOnlySetting(key, desired);
  return isRootOnly ? [onlyRootMay(difference.path)] : [];
}

/** Proxmox writes these lines without an encoding, and reads them back as Latin-1. */
function beyondAscii({ part, slot, action, path }: Difference, desired: ContainerSpec): Problem[] {
  if (action === 'remove' || (part === 'vm' && pathText(path) !== 'proxmox.hookscript')) return [];
  const values: Values =
    part === 'vm' ? { '': desired.vm['proxmox.hookscript'] } : (desired[part as ContainerFamily][slot] ?? {});
  return Object.entries(values)
    .filter(
      ([key, value]) =>
        /[^\0-\x7f]/.test(String(value)) &&
        (action === 'add' || part === 'vm' || key === 'value' || key === path.at(-1)),
    )
    .map(([key]) => ({
      path: action === 'add' && key !== 'value' ? [...path, key] : path,
      message: 'Proxmox VE garbles characters beyond ASCII here. Leave them out.',
    }));
}

function needsOf(proposal: Proposal<ContainerSpec>): Need[] {
  const privilegesFor = (difference: Difference): Privileges => {
    const key = difference.action === 'set' ? difference.key : '';
    const rule = (settingRules as Readonly<Record<string, Access | string>>)[key];
    const family = familyOf(difference);
    if (family) return [family.needs(difference.slot)];
    return typeof rule === 'object' && (key !== 'host' || proposal.guest) ? rule.needs : [];
  };
  const on = aclPathOf(proposal);
  const own = proposal.differences.flatMap((difference) =>
    privilegesFor(difference).map((any) => ({ attribute: difference.path, on, privileges: [any].flat() })),
  );
  return [...own, ...commonNeeds(proposal)];
}

async function checkImage({ cluster, desired: { vm }, nodes, problems, needs, signal }: Context): Promise<void> {
  if (vm.privileged && (await cluster.isAtLeast(9, 0, signal)))
    needs.push({ attribute: ['privileged'], on: '/', privileges: ['Sys.Modify'] });
  const volume = vm.image && (await findImage(cluster, nodes[0], vm.image, signal));
  if (volume === undefined) problems.push(missingImage(vm.image, nodes[1]));
  else if (volume && !volume.includes(':vztmpl/'))
    problems.push({
      path: ['image'],
      message: `${volume} is no container template. Give a tar archive of a root file system.`,
    });
}

async function checkSetting(context: Context, { part, slot, action, path }: Difference): Promise<void> {
  const { cluster, guest, desired, origin, shutsDown, starts, problems, signal } = context;
  const say = (message: string | undefined, warning = false): unknown =>
    message && problems.push({ path, message, warning });
  const [major, minor] = NEWEST_KNOWN_RELEASE;
  const isNewKey = part === 'proxmox.config' && action === 'add' && !isKnownKey(slot);
  if (isNewKey && !(await cluster.isAtLeast(major, minor + 1, signal)))
    say(`Proxmox VE has no key "${slot}". Check its spelling in "man pct.conf".`);
  if ((part === 'environment' || slot === 'entrypoint') && !(await cluster.isAtLeast(9, 1, signal)))
    say('This needs Proxmox VE 9.1 or later.');
  if (pathText(path) === 'proxmox.pool') await checkPool(context);
  if (path[0] === 'template' && desired.vm.template) await checkTemplate(context);
  if (path[0] === 'name' && guest && origin && !shutsDown && !starts && desired.vm.power !== 'off')
    say('Proxmox VE takes the new name at once. Inside the container, the host name follows at its next start.', true);
}
