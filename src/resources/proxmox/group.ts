import { sticky } from '../../schema/field.ts';
import { timeouts } from '../objects/common-fields.ts';
import { describeGrants } from './grants.ts';
import { accessName, description, type Table } from './table.ts';

const fields = {
  name: sticky(accessName, "The group's name. A user joins through its own `groups`.", { required: true }),
  description,
  timeouts,
};

export const groupTable: Table<typeof fields> = {
  noun: 'group',
  description: 'A group of users on Proxmox VE.',
  fields,
  identity: ['name'],
  columns: { name: 'groupid', description: 'comment' },
  endpoints: () => ({ create: '/access/groups', item: '/access/groups/{groupid}' }),
  clears: 'empty',
  privileges: () => ['/access/groups', 'Group.Allocate'],
  farewell: ({ remote, settings }) =>
    describeGrants(remote, ({ type, subject }) => type === 'group' && subject === settings.name),
  access: (access, { name }, { isGone }) => ({
    ...access,
    groups: access.groups.filter((group) => !isGone || group !== name),
  }),
};
