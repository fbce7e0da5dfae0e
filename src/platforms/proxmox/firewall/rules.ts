// Reading and writing one list of firewall rules.

import type { FirewallRule } from '../../../schema/firewall-rules.ts';
import { firewallRules } from '../../../schema/firewall-rules.ts';
import { mapValues } from '../../../schema/tree.ts';
import type { Params, RuleWriting } from '../../remote.ts';
import type { Row } from '../../shared/rows.ts';
import { flagOf, rowsOf, textOf } from '../../shared/rows.ts';
import type { Task } from '../../task.ts';
import type { Api } from '../wire/client.ts';
import { STALE_DIGEST, says } from '../wire/errors.ts';
import type { Write } from '../wire/perform.ts';
import { perform } from '../wire/perform.ts';
import type { Step } from './steps.ts';
import { nextStep } from './steps.ts';

const KEYS = {
  protocol: 'proto',
  port: 'dport',
  source_port: 'sport',
  source: 'source',
  destination: 'dest',
  macro: 'macro',
  icmp_type: 'icmp-type',
  interface: 'iface',
  description: 'comment',
} as const;

export function ruleOf(row: Row): string {
  const isGroup = row.type === 'group';
  const written = { ...mapValues(KEYS, (key) => textOf(row[key])), log: row.log ?? null, enabled: flagOf(row.enable) };
  const kind = isGroup ? { group: row.action } : { direction: row.type, action: row.action };
  return firewallRules.parse([{ ...written, ...kind }])[0] ?? '';
}

function paramsOf(rule: FirewallRule): Params {
  const { group, direction, action, log, enabled } = rule;
  const matching = Object.entries(KEYS).map(([name, key]) => [key, rule[name as keyof typeof KEYS] || undefined]);
  return {
    ...Object.fromEntries(matching),
    type: group ? 'group' : direction,
    action: group || action,
    log: log === 'nolog' ? undefined : log,
    enable: enabled,
  };
}

export async function readRules(api: Api, at: string, signal: AbortSignal): Promise<string[]> {
  return rowsOf(await api.get(at, {}, signal)).map(ruleOf);
}

function requestFor(step: Step, list: string, digest: string): Write {
  if (step.action === 'add') return { method: 'POST', path: list, params: paramsOf(step.rule) };
  const path = `${list}/${step.at}`;
  if (step.action === 'delete') return { method: 'DELETE', path, params: { digest } };
  const params =
    step.action === 'move' ? { moveto: step.before } : { enable: step.rule.enabled, comment: step.rule.description };
  return { method: 'PUT', path, params: { ...params, digest } };
}

/** Each step follows from a fresh reading, so neither a lost reply nor an outside edit makes it hit another rule. */
export async function writeRules(
  api: Api,
  at: string,
  wanted: readonly string[],
  { isIdle, beforeDeleting }: RuleWriting,
  task: Task,
): Promise<void> {
  const read = async (): Promise<Row[]> => rowsOf(await api.get(at, {}, task.signal));
  let rows = await read();
  if (isIdle && rows.length === 0 && wanted.length > 0) {
    for (const rule of wanted.toReversed())
      await perform(api, requestFor({ action: 'add', rule: firewallRules.decode(rule) }, at, ''), task);
    rows = await read();
  }
  let pending = beforeDeleting;
  for (let left = 4 * wanted.length + 2 * rows.length + 10; left > 0; left--) {
    const step = nextStep(rows.map(ruleOf), wanted);
    if (!step || step.action === 'delete') {
      await pending?.();
      pending = undefined;
    }
    if (!step) return;
    await perform(api, requestFor(step, at, textOf(rows[0]?.digest)), task).catch((error) => {
      if (!says(error, STALE_DIGEST)) throw error;
    });
    const before = rows;
    rows = await read();
    const isRespelt =
      step.action === 'add' &&
      rows.length > before.length &&
      !rows.map(ruleOf).includes(firewallRules.encode(step.rule));
    if (isRespelt) throw new Error(`Proxmox VE stored a rule as ${ruleOf(rows[0] ?? {})}. Write it that way.`);
  }
  throw new Error('Something else keeps changing these firewall rules. Apply again once it has stopped.');
}
