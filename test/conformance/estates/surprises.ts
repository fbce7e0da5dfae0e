// Which errors of an apply its plan should have foreseen. docs/guides/plan-checks.md lists those that it cannot.
import { type Configuration, declaredIn, referencesIn } from './configuration.ts';
import { createsBeforeDestroy } from './in-process-plan.ts';
import type { Notice, Orders, Plan, PlannedChange, Stored } from './runner.ts';

const NAME_TAKEN = /name.*(already|Another VM is named)/s;

/** As a plan words it. A platform may be the first to see an overlay that its guest has just left. */
function refusalIn(text: string) {
  const volume =
    /": (.+?) (cannot be deleted|is kept), since/.exec(text) ?? /base volume '(.+)' is still in use/.exec(text);
  return volume ? `${volume[1]} cannot be deleted` : undefined;
}

export async function surprisesIn(
  errors: Notice[],
  plan: Plan,
  configuration: Configuration,
  orders: Orders,
  remaining: Stored[],
) {
  if (errors.length === 0) return [];
  const changes = await plan.changes();
  const warnings = plan.warnings.map(({ text }) => text).join('\n');
  const declaredAt = (address?: string) => declaredIn(configuration.blocks).find((each) => each.address === address);
  const isNew = (address: string) => changes.some((it) => it.address === address && it.action !== 'update');

  const reasons: Record<string, (error: Notice) => unknown> = {
    'of what a later resource may free, the plan can only warn': ({ text }) =>
      warnings.includes(refusalIn(text) ?? text.split(': ').at(-1).slice(-60)),
    'nor more of a name that a guest has which may be its own': ({ address, text }) =>
      NAME_TAKEN.test(text) && plan.warnings.some((it) => it.address === address && it.text.startsWith('Check name')),
    'drift must not fail a plan, since a destroy begins with one': ({ address }) =>
      plan.warnings.some((it) => it.address === address && it.text.includes('Apply refuses until it is put right')),
    // The CLI gives a failed deletion no address.
    'the CLI shows no warning of a resource that -replace names': ({ text }) =>
      /^Could not delete (disk|image) .* cannot be deleted, since/.test(text) &&
      changes.some((it) => orders.replace?.includes(it.address) && text.includes(it.before?.id)),
    'nor which resource a tainted guest was, once its name changes too': ({ address, text }) =>
      /^Could not destroy .* is protected/.test(text) &&
      changes.some((it) => it.address === address && it.action === 'replace' && it.before.name !== it.after.name),
    'no provider is told of create_before_destroy': ({ address, text }) =>
      (NAME_TAKEN.test(text) || /attach: .* is still attached/.test(text)) &&
      declaredAt(address) &&
      createsBeforeDestroy(declaredAt(address), configuration),
    'an id that was unknown is checked when the CLI plans again': ({ address, text }) =>
      /^Invalid (clone|disks|vm)/.test(text) &&
      referencesIn(declaredAt(address)?.inputs).some(({ $to, path }) => path[0] !== 'name' && isNew($to)),
    "the same apply may make a new image's source": ({ text }) => /^Could not create .*: Cannot download/.test(text),
    'these guests have no system that would let go of a disk': ({ text }) => text.includes('next plan offers'),
    'the run made a guest whose name a stranger has too': ({ text }) =>
      /" could be VM \d+|More than one VM is called/.test(text),
    "two guests that go hold each other's disks": ({ address, text }) =>
      /^Could not destroy .* is still attached/s.test(text) &&
      errors.some(
        (it) =>
          it.address !== address &&
          text.includes(`attached to ${/^Could not destroy VM "([^"]+)/.exec(it.text)?.[1]}.`),
      ),
  };
  const known = errors.filter((error) => Object.values(reasons).some((applies) => applies(error)));

  // A guest whose change failed keeps the name and the disks that it was to free.
  const failed = known.flatMap(({ text }) => /VM "([^"]+)"/.exec(text)?.[1] ?? []);
  // So does one that the CLI left alone, because it had to wait for such a guest.
  const isSkipped = ({ address, action, before }: PlannedChange) =>
    action !== 'create' &&
    action !== 'update' &&
    remaining.some(({ attributes }) => attributes.id === before.id) &&
    !errors.some((error) => error.address === address);
  const holders = [
    ...failed,
    ...(known.length > 0 ? changes.filter(isSkipped) : []).flatMap(({ before }) => (before.uuid ? before.name : [])),
  ];
  // A volume that stays keeps its name too.
  const kept = known.flatMap(({ text }) => refusalIn(text)?.replace('cannot be deleted', 'exists already') ?? []);
  const follows = ({ text }: Notice) =>
    kept.some((refusal) => text.includes(refusal)) ||
    ((NAME_TAKEN.test(text) || /is still attached to|cannot be deleted|did not finish/.test(text)) &&
      holders.some((name) => text.slice(text.indexOf(': ')).includes(name)));
  return errors.filter((error) => !known.includes(error) && !follows(error));
}
