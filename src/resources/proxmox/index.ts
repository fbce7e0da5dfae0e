import type { Session } from '../../lifecycle/session.ts';
import type { Resource } from '../../plugin/api.ts';
import type { Fields } from '../objects/object-type.ts';
import { ObjectResource } from '../objects/resource.ts';
import { aclTable } from './acl.ts';
import { aliasTable } from './alias.ts';
import { backupJobTable } from './backup-job.ts';
import { firewallTable } from './firewall.ts';
import { groupTable } from './group.ts';
import { ipsetTable } from './ipset.ts';
import { mappingTable } from './mapping.ts';
import { poolTable } from './pool.ts';
import { roleTable } from './role.ts';
import { securityGroupTable } from './security-group.ts';
import type { Table } from './table.ts';
import { tableType } from './table-type.ts';
import { tokenTable } from './token.ts';
import { userTable } from './user.ts';

/** By the end of each resource's name. */
export const PROXMOX_TABLES = {
  pool: poolTable,
  role: roleTable,
  user: userTable,
  group: groupTable,
  token: tokenTable,
  acl: aclTable,
  firewall: firewallTable,
  security_group: securityGroupTable,
  ipset: ipsetTable,
  alias: aliasTable,
  mapping: mappingTable,
  backup_job: backupJobTable,
};

export function proxmoxResources(session: Session): Record<string, Resource> {
  return Object.fromEntries(
    Object.entries(PROXMOX_TABLES).map(([name, table]) => [
      `steady_proxmox_${name}`,
      new ObjectResource(session, tableType(table as unknown as Table<Fields>)),
    ]),
  );
}
