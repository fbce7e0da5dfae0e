// A guest's firewall. It is in a file of its own, so it needs neither the guest's digest nor its lock.

import { clusterFields, clusterSettingsOf } from '../../../guests/cluster-fields.ts';
import type { Meaning, Values } from '../../../schema/field.ts';
import { fieldsOf } from '../../../schema/field.ts';
import { mentionsInRules } from '../../../schema/firewall-rules.ts';
import type { Problem } from '../../../schema/problem.ts';
import { mapValues } from '../../../schema/tree.ts';
import type { ChangeSet } from '../../driver.ts';
import { flagOf, numberOf, rowOf, textOf } from '../../shared/rows.ts';
import type { Task } from '../../task.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { checkMentions } from '../cluster/mentions.ts';
import type { VmAddress } from '../cluster/vms.ts';
import { vmPath } from '../cluster/vms.ts';
import type { Surroundings } from '../guest/checks.ts';
import { sets } from '../guest/patch.ts';
import { unlessForbidden } from '../wire/errors.ts';
import { perform } from '../wire/perform.ts';
import { readRules, writeRules } from './rules.ts';

/** Proxmox's key for each option. */
const OPTIONS = {
  'firewall.enabled': 'enable',
  'firewall.policy_in': 'policy_in',
  'firewall.policy_out': 'policy_out',
  'firewall.dhcp': 'dhcp',
  'firewall.ip_filter': 'ipfilter',
  'firewall.mac_filter': 'macfilter',
  'firewall.log_in': 'log_level_in',
  'firewall.log_out': 'log_level_out',
} as const;

function defaultOf(name: string): Meaning | undefined {
  return fieldsOf(clusterFields).get(name)?.none;
}

export async function readFirewall(
  { api }: Cluster,
  guest: VmAddress,
  withRules: boolean,
  signal: AbortSignal,
): Promise<Values> {
  const [options, rules] = await Promise.all([
    api.get(vmPath(guest, '/firewall/options'), {}, signal),
    withRules ? readRules(api, vmPath(guest, '/firewall/rules'), signal) : undefined,
  ]);
  const valueAt = (key: string, name: string): Meaning | undefined => {
    const raw = rowOf(options)[key];
    return raw === undefined ? defaultOf(name) : typeof defaultOf(name) === 'boolean' ? flagOf(raw) : textOf(raw);
  };
  return { ...mapValues(OPTIONS, valueAt), 'firewall.rules': rules };
}

export async function writeFirewall(
  cluster: Cluster,
  guest: VmAddress,
  { changes, desired }: ChangeSet,
  isOff: boolean,
  task: Task,
): Promise<void> {
  const at = vmPath(guest, '/firewall/options');
  const changed = Object.entries(OPTIONS).filter(([name]) => sets(changes, name));
  const isDefault = ([name]: [string, string]): boolean => desired.vm[name] === defaultOf(name);
  const params = {
    ...Object.fromEntries(changed.filter((each) => !isDefault(each)).map(([name, key]) => [key, desired.vm[name]])),
    delete:
      changed
        .filter(isDefault)
        .map(([, key]) => key)
        .join() || undefined,
  };
  const setOptions = async (): Promise<void> => {
    if (changed.length === 0) return;
    await cluster.inTurn(
      at,
      async () => {
        const digest = textOf(rowOf(await cluster.api.get(at, {}, task.signal)).digest);
        await perform(cluster.api, { method: 'PUT', path: at, params: { ...params, digest } }, task);
      },
      task.signal,
    );
  };
  if (!sets(changes, 'firewall.rules')) return setOptions();
  await writeRules(
    cluster.api,
    vmPath(guest, '/firewall/rules'),
    clusterSettingsOf(desired)['firewall.rules'],
    { isIdle: isOff, beforeDeleting: setOptions },
    task,
  );
}

export async function checkFirewall({ cluster, desired, differences, signal }: Surroundings): Promise<Problem[]> {
  if (!differences.some(({ path }) => path[0] === 'firewall')) return [];
  const { 'firewall.rules': rules, 'firewall.enabled': isEnabled } = clusterSettingsOf(desired);
  const problems = await checkMentions(
    cluster,
    sets(differences, 'firewall.rules') ? mentionsInRules(rules, ['firewall', 'rules']) : [],
    signal,
  );
  const options = isEnabled ? await cluster.firewallOptions.recent(signal).catch(unlessForbidden) : undefined;
  const message =
    "The cluster's firewall is off, so this filters nothing yet. Turn it on, as steady_proxmox_firewall does.";
  return options && !numberOf(options.enable)
    ? [...problems, { path: ['firewall'], message, warning: true, missing: { kind: 'firewall', name: 'cluster' } }]
    : problems;
}
