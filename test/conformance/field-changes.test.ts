// Changes every field on a running VM, and holds the plan's word against what the platform did.
// The driver's rules only say which fields exist there. Whether the VM restarted is the platform's to say, and whether
// it had to is said by `goesLive`.
import { expect, test } from 'vitest';
import { deviceRulesOf, ruleAt } from '../../src/guests/rules.ts';
import { type Part, vmLayout } from '../../src/guests/vm/spec.ts';
import { loadPlatform } from '../../src/platforms/registry.ts';
import { lan, type OwnSamples, over, portableSamples, type Sample } from './field-samples.ts';
import { platform } from './platform.ts';
import { type Scenario, scenario, summaries, view } from './scenario.ts';

const { own }: { own: OwnSamples } = await import(`../${platform.name}/field-samples.ts`);
const { rules } = await loadPlatform(platform.name);

/** These end with the VM off, so there is no restart to speak of. */
const STOPS_THE_VM = ['power', 'template'];
const BATCH = 20;

const ignored = new Set<string>();
const changeable = (['vm', ...vmLayout.familyNames] as Part[]).flatMap((part) => {
  const prefix = part === 'vm' ? '' : `${part}.`;
  const family = deviceRulesOf(rules, part);
  const actions = (['add', 'remove'] as const).filter((action) => family && family[action] !== 'fixed');
  const keys = [...vmLayout.fieldsAt(part).keys()].filter((key) => {
    const rule = ruleAt(rules, { part }, key);
    if (rule === 'ignored') ignored.add(prefix + key);
    return rule === 'ignored' || (typeof rule === 'object' && 'impact' in rule && rule.impact !== 'fixed');
  });
  return [...actions, ...keys].map((key) => prefix + key).filter((field) => !STOPS_THE_VM.includes(field));
});

/** They lie outside the VM's definition, and proxmox/around.test.ts and vsphere/placement.test.ts edit them. */
const AROUND = /^(ha\.|firewall\.|spread_group$)/;
const renamed: Sample = { covers: 'name', to: {} };
const samples = [
  ...[renamed, ...portableSamples].filter(({ covers }) => !own.samples.some((sample) => sample.covers === covers)),
  ...own.samples,
].filter(({ covers }) => changeable.includes(covers) && !own.exempt[covers]);

test('every field that the platform can change has a sample, or a reason why not', () => {
  expect(
    changeable.filter(
      (field) => !AROUND.test(field) && !own.exempt[field] && !samples.some(({ covers }) => covers === field),
    ),
  ).toEqual([]);
});

async function changeAll(s: Scenario, batch: Sample[]) {
  const golden = batch[0].guest && (await s.template({ bootable: true, cpus: 1 }));
  const type = golden ? 'steady_cloned_vm' : 'steady_vm';
  const base = golden
    ? {
        clone: { vm: golden },
        wait_for: { address: 'ipv4' },
        nics: { net0: { network: lan } },
        timeouts: { shutdown: '30s' },
      }
    : { memory: '128MiB', timeouts: { shutdown: '1s' } };
  const nameOf = (at: number, changed: boolean) => s.name(`f${at}${changed && batch[at] === renamed ? 'new' : ''}`);
  const write = (changed: boolean) => {
    const vms = batch.map((sample, at) => {
      const inputs = over({ ...base, name: nameOf(at, changed), force_shutdown: true }, sample.from);
      return [`f${at}`, changed ? over(inputs, sample.to) : inputs];
    });
    return s.tf.write(JSON.stringify({ resource: { [type]: Object.fromEntries(vms) } }), 'vms.tf.json');
  };
  await s.write('');
  await write(false);
  await s.tf.applyOnly();
  const before = await Promise.all(batch.map((_, at) => view(nameOf(at, false))));

  await write(true);
  const plan = await s.tf.plan();
  await s.tf.applyPlan();
  for (const [at, sample] of batch.entries()) {
    const name = nameOf(at, true);
    const [after, history] = [await view(name), await platform.powerHistory(name)];
    const announced = plan.changes[`${type}.f${at}`].after.last_change.restarts;
    const what = `${JSON.stringify(sample.to)} after ${JSON.stringify(sample.from ?? {})}`;
    s.expect.soft(announced, `whether ${what} takes a restart`).toBe(!own.goesLive(sample));
    s.expect
      .soft({ running: after.running, restarted: after.boot !== before[at].boot, pending: after.pending }, what)
      .toEqual({ running: true, restarted: announced, pending: [] });
    s.expect.soft(summaries(plan).includes(`VM "${name}" will restart`), `the warning for ${what}`).toBe(announced);
    if (sample !== renamed) s.expect.soft(history.length, `starts and stops for ${what}`).toBe(announced ? 3 : 1);
    if (!sample.outsideDefinition && !ignored.has(sample.covers)) {
      s.expect.soft(after.definition, `the definition after ${what}`).not.toBe(before[at].definition);
    }
  }
}

for (const group of [samples.filter((sample) => sample.guest), samples.filter((sample) => !sample.guest)]) {
  for (let start = 0; start < group.length; start += BATCH) {
    const batch = group.slice(start, start + BATCH);
    const title = `the plan is right about restarts for ${[...new Set(batch.map((sample) => sample.covers))].join(', ')}`;
    scenario(title, (s) => changeAll(s, batch), { oneCli: true, alone: true, slowOn: start > 0 ? 'libvirt' : '' });
  }
}
