// The checks of `steady doctor` that the platforms reached over HTTPS share.

import type { Checkup } from '../driver.ts';
import { HttpsError } from './https-error.ts';
import type { Trust } from './trust.ts';

export interface Access {
  readonly url: URL;
  readonly trust: Trust;
  readonly user: string;
  /** Makes a first request that needs the credentials. */
  logIn(): Promise<unknown>;
  /** Whether an error of `logIn` means that the credentials were refused. */
  isRefused(error: unknown): boolean;
}

function trustCheckup({ fingerprint, caCertificate, insecure }: Trust): Checkup {
  const topic = 'Certificate';
  if (fingerprint) return { topic, status: 'ok', detail: 'It has the given fingerprint.' };
  if (caCertificate || !insecure) return { topic, status: 'ok', detail: 'A trusted authority signed it.' };
  return {
    topic,
    status: 'warning',
    detail: 'It is not verified, so anyone on the network path can read the credentials.',
    fix: 'Run this again without the insecure setting to see its fingerprint, and set that instead.',
  };
}

/** Connection, certificate and login, up to the first that fails. Returns whether all passed. */
export async function* examineAccess(access: Access): AsyncGenerator<Checkup, boolean> {
  const failure = await access.logIn().then(
    () => undefined,
    (error: Error) => error,
  );
  const isUntrusted = failure instanceof HttpsError && failure.failure === 'certificate';
  if (failure && !isUntrusted && !access.isRefused(failure)) {
    const fix = `Check the address and port, and that no firewall stands between here and ${access.url.host}.`;
    yield { topic: 'Connection', status: 'failed', detail: failure.message, fix };
    return false;
  }
  yield { topic: 'Connection', status: 'ok', detail: `${access.url.origin} answers.` };
  if (!isUntrusted) yield trustCheckup(access.trust);
  if (failure) yield { topic: isUntrusted ? 'Certificate' : 'Login', status: 'failed', detail: failure.message };
  else yield { topic: 'Login', status: 'ok', detail: `Logged in as ${access.user}.` };
  return !failure;
}

/** Privileges that go together. */
export interface PrivilegeSet {
  /** What they are needed for; absent if every VM needs them. */
  readonly purpose?: string;
  readonly privileges: readonly string[];
}

/** A failure for what every VM needs, and a warning for the rest, each with the commands that grant what it names. */
export function privilegeCheckups(
  missing: readonly PrivilegeSet[],
  grant: (privileges: string[], isOptional: boolean) => string,
): Checkup[] {
  const topic = 'Privileges';
  const lacking = missing.filter(({ privileges }) => privileges.length > 0);
  const essential = lacking.flatMap(({ purpose, privileges }) => (purpose ? [] : privileges));
  const optional = lacking.filter(({ purpose }) => purpose);
  const first: Checkup =
    essential.length > 0
      ? { topic, status: 'failed', detail: `Every VM needs ${essential.join(', ')}.`, fix: grant(essential, false) }
      : { topic, status: 'ok', detail: 'Enough to create, change and destroy VMs.' };
  if (optional.length === 0) return [first];
  const uses = optional.map(({ purpose, privileges }) => `${purpose}: ${privileges.join(', ')}`);
  const commands = grant(
    optional.flatMap(({ privileges }) => privileges),
    true,
  );
  const fix = [...uses, 'Grant those that you need:', commands].join('\n');
  return [first, { topic, status: 'warning', detail: 'Some features need more.', fix }];
}
