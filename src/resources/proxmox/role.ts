import { listOf } from '../../platforms/shared/rows.ts';
import { matching, setOf } from '../../schema/codecs.ts';
import { setting, sticky } from '../../schema/field.ts';
import { listInWords } from '../../schema/problem.ts';
import { timeouts } from '../objects/common-fields.ts';
import { describeGrants } from './grants.ts';
import { accessName, type Table } from './table.ts';

const fields = {
  name: sticky(accessName, "The role's name.", {
    required: true,
    flaw: (name) =>
      /^pve/i.test(name) ? 'Names that begin with "PVE" are Proxmox\'s own. Choose another.' : undefined,
  }),
  privileges: setting(setOf(matching(/^\w+(\.\w+)+$/, 'a privilege such as "VM.Audit"')), 'Its privileges.', {
    required: true,
  }),
  timeouts,
};

export const roleTable: Table<typeof fields> = {
  noun: 'role',
  description: 'A role on Proxmox VE: a named set of privileges, which `steady_proxmox_acl` grants.',
  fields,
  identity: ['name'],
  columns: { name: 'roleid', privileges: 'privs' },
  endpoints: () => ({ create: '/access/roles', item: '/access/roles/{roleid}' }),
  clears: 'empty',
  privileges: () => ['/access', 'Sys.Modify'],
  observe: (row) => ({ privileges: Object.keys(row).sort() }),

  async lookUp({ remote, settings }) {
    const known = listOf((await remote.list('/access/roles')).find(({ roleid }) => roleid === 'Administrator')?.privs);
    return settings.privileges
      .filter((each) => !known.includes(each))
      .map((each) => {
        const akin = known.filter((other) => other.toLowerCase().startsWith(`${each.split('.')[0]?.toLowerCase()}.`));
        return {
          path: ['privileges'],
          message: `This release of Proxmox VE has no privilege "${each}". Choose from ${listInWords((akin.length > 0 ? akin : known).sort())}.`,
        };
      });
  },

  farewell: ({ remote, settings }) => describeGrants(remote, ({ role }) => role === settings.name),

  access: (access, { name, privileges }, { isGone }) => ({
    ...access,
    roles: { ...access.roles, [name]: isGone ? [] : privileges },
    grants: access.grants.filter(({ role }) => !isGone || role !== name),
  }),
};
