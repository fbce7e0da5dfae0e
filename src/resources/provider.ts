import { containerKind } from '../guests/container/kind.ts';
import { containerPolicyFields } from '../guests/container/policy-fields.ts';
import { vmKind } from '../guests/vm/kind.ts';
import { clonedVmPolicyFields, vmPolicyFields } from '../guests/vm/policy-fields.ts';
import { reportProblems } from '../lifecycle/diagnostics.ts';
import { Session } from '../lifecycle/session.ts';
import { loadPlatform, platformsInEnvironment } from '../platforms/registry.ts';
import type { Block, Call, ObjectValue, Provider } from '../plugin/api.ts';
import { log } from '../plugin/log.ts';
import { type Findings, hasUnknown, readSettings } from '../schema/inputs.ts';
import { listInWords, type Problem, Refusal } from '../schema/problem.ts';
import { PLATFORM_NAMES, type PlatformName, platformBlocks, providerFields } from '../schema/provider-fields.ts';
import { guestDataSource } from './data/guest.ts';
import { guestsDataSource, hostsDataSource } from './data/listings.ts';
import { vmActions } from './guest/actions.ts';
import { guestResource } from './guest/resource.ts';
import { byPlatform } from './objects/by-platform.ts';
import { disk } from './objects/disk.ts';
import { image } from './objects/image.ts';
import { network } from './objects/network.ts';
import { ObjectResource } from './objects/resource.ts';
import { snapshot } from './objects/snapshot.ts';
import { libvirtStorage } from './objects/storage.ts';
import { proxmoxResources } from './proxmox/index.ts';
import { storageTable } from './proxmox/storage.ts';
import { tableType } from './proxmox/table-type.ts';

import { inputAttributes } from './schema.ts';

const schema: Block = {
  description:
    'Virtual machines on Proxmox VE, libvirt and vSphere, and containers on Proxmox VE. Give one platform block; use aliases for more.',
  attributes: inputAttributes(providerFields),
  blocks: Object.fromEntries(
    Object.entries(platformBlocks).map(([name, { doc, children }]) => [
      name,
      { description: doc, attributes: inputAttributes(children) },
    ]),
  ),
};

const DECLARED_VM = 'A virtual machine whose configuration is the whole truth: anything else is drift.';
const CONTAINER = 'An LXC container on Proxmox VE, made from an image or as a clone.';
const CLONED_VM = 'A clone of a template or VM, which inherits whatever its configuration does not mention.';

export function createProvider(env: NodeJS.ProcessEnv = process.env): Provider {
  const session = new Session((message) => log.info(message));
  return {
    schema,
    validate: (config, call) => void reportProblems(call, validate(config)),
    configure: (config, call) => configure(session, config, env, call),
    resources: {
      steady_vm: guestResource({ session, kind: vmKind, inherits: () => false }, DECLARED_VM, vmPolicyFields),
      steady_cloned_vm: guestResource({ session, kind: vmKind, inherits: () => true }, CLONED_VM, clonedVmPolicyFields),
      steady_container: guestResource(
        { session, kind: containerKind, inherits: ({ clone }) => clone != null },
        CONTAINER,
        containerPolicyFields,
      ),
      steady_image: new ObjectResource(session, image),
      steady_disk: new ObjectResource(session, disk),
      steady_snapshot: new ObjectResource(session, snapshot),
      steady_network: new ObjectResource(session, network),
      steady_storage: byPlatform(session, new ObjectResource(session, libvirtStorage), {
        proxmox: new ObjectResource(session, tableType(storageTable)),
      }),
      ...proxmoxResources(session),
    },
    dataSources: {
      steady_vm: guestDataSource(session, vmKind),
      steady_vms: guestsDataSource(session, vmKind),
      steady_container: guestDataSource(session, containerKind),
      steady_containers: guestsDataSource(session, containerKind),
      steady_hosts: hostsDataSource(session),
    },
    actions: vmActions(session),
    close: async () => session.connection?.close(),
  };
}

function blocksIn(config: ObjectValue): PlatformName[] {
  return PLATFORM_NAMES.filter((name) => typeof config[name] === 'object' && config[name] !== null);
}

function validate(config: ObjectValue): Problem[] {
  const findings: Findings = { problems: [], unknown: [] };
  readSettings({ ...providerFields, ...platformBlocks }, config, findings);
  const blocks = blocksIn(config);
  if (blocks.length < 2) return findings.problems;
  const message = `A provider takes one platform block, not ${listInWords(blocks)}. Give each its own provider with an alias.`;
  return [...findings.problems, { path: [], message }];
}

async function configure(session: Session, config: ObjectValue, env: NodeJS.ProcessEnv, call: Call): Promise<void> {
  if (reportProblems(call, validate(config))) return;
  [session.platform] = blocksIn(config);
  session.rules = session.platform && (await loadPlatform(session.platform)).rules;
  if (hasUnknown(config)) return;

  const candidates = session.platform ? [session.platform] : platformsInEnvironment(env);
  const [name] = candidates;
  if (name === undefined || candidates.length > 1) {
    const blocks = listInWords(
      PLATFORM_NAMES.map((each) => `${each} {}`),
      'or',
    );
    reportProblems(call, [{ path: [], message: `The provider needs to know its platform. Add one block: ${blocks}.` }]);
    return;
  }
  const platform = await loadPlatform(name);
  [session.platform, session.rules] = [name, platform.rules];
  const findings: Findings = { problems: [], unknown: [] };
  const settings = {
    ...readSettings(providerFields, config, findings),
    ...readSettings(platformBlocks[name].children, config[name], findings),
  };
  try {
    session.connection = platform.open(settings, { env, log: (message) => log.debug(message) });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    reportProblems(
      call,
      error.problems.map((problem) => ({ ...problem, path: [name, ...problem.path] })),
    );
  }
}
