import { existsSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const folder = fileURLToPath(new URL('../../../../shared/reference/proxmox/', import.meta.url));

/** Whether tests that need the Proxmox recordings and schema must be skipped. In CI they never are. */
export const referenceMissing = !existsSync(folder) && process.env.CI !== 'true';
if (referenceMissing) console.warn(`Skipping the tests that need ${folder}`);

export function readReference(name) {
  return readFileSync(folder + name, 'utf8');
}

/** The recordings are of a later release than the published schema, and show these additions. */
export function readApiSchema() {
  const schema = JSON.parse(readReference('api-schema.json'));
  const parametersOf = (route) => schema[route].parameters.properties;
  parametersOf('PUT /access/users/{userid}/token/{tokenid}').regenerate = { type: 'boolean', optional: 1 };
  parametersOf('POST /cluster/sdn/zones').zone.maxLength = 8;
  parametersOf('POST /cluster/sdn/vnets').vnet.maxLength = 8;
  return schema;
}
