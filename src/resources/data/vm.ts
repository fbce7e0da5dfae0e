import { outputFields } from '../../guests/outputs.ts';
import { vmFields } from '../../guests/vm/fields.ts';
import type { Session } from '../../lifecycle/session.ts';
import { READ_LIMIT, runTask } from '../../lifecycle/task.ts';
import { askAddresses } from '../../lifecycle/wait.ts';
import type { Attributes, DataSource, ObjectValue } from '../../plugin/api.ts';
import { importedVm } from '../../reconcile/baseline.ts';
import { describeVm } from '../../reconcile/describe.ts';
import { interfacesOf } from '../../reconcile/interfaces.ts';
import { mapValues } from '../../schema/tree.ts';
import { outputsOf, rulesOf } from '../guest/state.ts';
import { inputAttributes, outputAttributes } from '../schema.ts';

/** Without secrets, which no platform gives back. */
function readOnly(attributes: Attributes): Attributes {
  const readable = Object.entries(attributes).filter(([, attribute]) => !attribute.sensitive);
  return mapValues(Object.fromEntries(readable), (attribute) => ({
    ...attribute,
    presence: 'computed',
    ...('attributes' in attribute && { attributes: readOnly(attribute.attributes) }),
  }));
}

export function vmDataSource(session: Session): DataSource {
  const { last_change: _, ...outputs } = outputFields;
  return {
    schema: {
      description: "A VM's or template's whole effective configuration, under the names that `steady_vm` uses.",
      attributes: {
        ...readOnly(inputAttributes(vmFields)),
        name: { type: 'string', presence: 'required', description: 'The VM to read, by name, id or UUID.' },
        ...outputAttributes({
          ...outputs,
          current_name: { type: 'string', doc: "The VM's name." },
          volumes: { ...outputs.volumes, doc: "The VM's volumes by slot, without those marked as another's." },
        }),
      },
    },
    read: ({ name }, call) =>
      runTask(call, `VM "${String(name)}"`, READ_LIMIT, async (task) => {
        const { driver } = session;
        const found = await driver.find(String(name), task);
        const seen = found && (await driver.observe(found, task));
        if (!seen) throw new Error(`There is no VM "${String(name)}". Give its name, id or UUID.`);
        const vm = importedVm(await rulesOf(session), false, seen);
        const interfaces = interfacesOf(vm, await askAddresses(driver, seen, task), {});
        const known = { name, current_name: vm.stored.vm.name, volumes: vm.volumes };
        return {
          ...describeVm(vm, true),
          ...outputsOf(vm, seen, interfaces, null),
          ...known,
        } as unknown as ObjectValue;
      }),
  };
}
