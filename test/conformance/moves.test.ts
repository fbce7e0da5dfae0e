import { expect } from 'vitest';
import { platform } from './platform.ts';
import { IDLE, type Scenario, scenario, view } from './scenario.ts';
import { adoptAndApply, expectStateOnly, expectUntouched, INCUMBENTS, movedBlock, writeOldState } from './switching.ts';

/** The CLIs move state in different ways, but alike on every platform, so one platform runs both. */
const CLIS = { oneCli: platform.name !== 'proxmox', eachCli: true };

const vmBlock = (type: string, label: string, name: string, body = '') =>
  `resource "${type}" "${label}" {\n name = "${name}"\n${body}\n}\n`;

/** One VM for each of the other providers' resource types. */
async function oldVms(s: Scenario) {
  const vms = [];
  for (const [label, { type, state }] of Object.entries(INCUMBENTS)) {
    const name = s.name(label);
    await platform.makeTemplate({ name, cpus: 2, memoryMiB: 256, description: 'Old', disks: 2, nics: 1 });
    vms.push({ type, name: label, vmName: name, attributes: state(await view(name), name) });
  }
  return vms;
}

scenario(
  'moved blocks take VMs over from other providers, and change nothing',
  async (s) => {
    const vms = await oldVms(s);
    await s.write('');
    await writeOldState(
      s.tf,
      vms.map((vm) => ({ ...vm, key: 'a' })),
    );
    const typeOf = (index: number) => (index === 1 ? 'steady_cloned_vm' : 'steady_vm');
    const blocks = vms.map(
      ({ type, name, vmName }, index) =>
        movedBlock(`${type}.${name}`, `${typeOf(index)}.${name}`) +
        vmBlock(typeOf(index), name, vmName, 'for_each = toset(["a"])\ndisks = { scsi0 = {} }'),
    );
    await s.write(blocks.join('\n'));

    await expectUntouched(
      vms.map(({ vmName }) => vmName),
      async () => {
        expect(await s.tf.planError('-refresh=false')).toContain('Plan again without -refresh=false');
        expectStateOnly(await s.tf.plan());
        await s.tf.applyPlan();
      },
    );
    for (const [index, { name, vmName }] of vms.entries()) {
      const { id, uuid, disks } = await view(vmName);
      const state = await s.tf.state(`${typeOf(index)}.${name}["a"]`);
      expect([state.id, state.uuid, state.volumes]).toEqual([id, uuid, { scsi0: disks.scsi0.volume }]);
    }
  },
  CLIS,
);

scenario(
  'steady adopt writes moved blocks for a state file, with its modules and keys',
  async (s) => {
    const vms = (await oldVms(s)).map((vm, index) =>
      index === 0 ? { ...vm, module: 'module.fleet["eu"]', key: 'a "b"' } : vm,
    );
    await s.write('');
    await writeOldState(s.tf, vms);
    await expectUntouched(
      vms.map(({ vmName }) => vmName),
      async () => {
        const text = await adoptAndApply(s.tf, '--state', 'terraform.tfstate');
        expect(text).toContain(`from = module.fleet["eu"].${vms[0].type}.${vms[0].name}["a \\"b\\""]`);
      },
    );
    expect((await s.tf.state(`steady_vm.fleet_eu_${vms[0].name}_a_b`)).uuid).toBe((await view(vms[0].vmName)).uuid);
  },
  { oneCli: true },
);

scenario(
  'a move is refused for a VM that is gone, and for a type that is no VM',
  async (s) => {
    const [vm] = await oldVms(s);
    await platform.outside.delete(vm.vmName);
    await s.write('');
    await writeOldState(s.tf, [vm, { type: 'other_thing', name: 'x', attributes: { id: '100' } }]);
    await s.write(movedBlock('other_thing.x', 'steady_vm.a') + vmBlock('steady_vm', 'a', 'a'));
    expect(await s.tf.planError()).toContain('but not from other_thing');
    await s.write(movedBlock(`${vm.type}.${vm.name}`, 'steady_vm.a') + vmBlock('steady_vm', 'a', 'a'));
    expect(await s.tf.planError()).toContain('which is not there');
  },
  { oneCli: true },
);

scenario(
  'a move between the two VM resources keeps the baseline, ownership and what a clone left alone',
  async (s) => {
    const [name, template] = [s.name('vm'), await s.template({ disks: 2, nics: 2 })];
    const clone = `clone = { vm = "${template}" }\nreplace_on = ["clone"]`;
    const common = `power = "off"\n${IDLE}`;
    await s.write(
      vmBlock('steady_cloned_vm', 'a', name, `${clone}\nremove = ["net0"]\ndescription = "Mine"\n${common}`),
    );
    await s.tf.applyOnly();
    const { volumes } = await s.tf.state('steady_cloned_vm.a');
    await platform.outside.setMemory(name, 512);
    await platform.outside.addNic(name);
    const foreign = await platform.outside.attachDisk(name, 'scsi4');

    await expectUntouched([name], async () => {
      await s.write(
        movedBlock('steady_cloned_vm.a', 'steady_vm.a') +
          vmBlock('steady_vm', 'a', name, `description = "Mine"\n${common}`),
      );
      expect((await s.tf.apply()).warnings).toEqual([]);
      await s.write(
        movedBlock('steady_vm.a', 'steady_cloned_vm.b') +
          vmBlock('steady_cloned_vm', 'b', name, `${clone}\ndescription = "Mine"\n${common}`),
      );
      expect((await s.tf.apply()).warnings).toEqual([]);
    });
    expect((await s.tf.state('steady_cloned_vm.b')).volumes).toEqual(volumes);

    await s.write(vmBlock('steady_cloned_vm', 'b', name, `${clone}\n${common}`));
    await s.tf.apply();
    expect(await view(name)).toMatchObject({ description: 'By hand', memoryMiB: 512 });
    await s.tf.destroy();
    expect([await platform.volumeExists(volumes.scsi1), await platform.volumeExists(foreign)]).toEqual([false, true]);
  },
  CLIS,
);
