// What the resources of one provider configuration share during one run of the CLI.

import type { Driver } from '../platforms/driver.ts';
import type { Problem } from '../schema/problem.ts';
import type { PlatformName } from '../schema/provider-fields.ts';
import { RestartGroups } from './restart-groups.ts';

type Kind = NonNullable<Problem['missing']>['kind'];

export class Session {
  /** Undefined while it is unknown which block the provider has. */
  platform: PlatformName | undefined;
  /** Undefined while any of the provider's settings is unknown, which can last until apply. */
  connection: Driver | undefined;
  readonly restartGroups = new RestartGroups();
  readonly #upcoming = new Set<string>();

  get driver(): Driver {
    if (this.connection) return this.connection;
    throw new Error("The provider's settings are not known yet. Apply what they depend on first, with -target.");
  }

  /**
   * Notes that this run plans to make or change an object. Its name is known at plan, so what refers to it is planned
   * next, and must not be judged by a look-up of how things are now.
   */
  expect(kind: Kind, ...names: readonly unknown[]): void {
    for (const name of names) if (typeof name === 'string') this.#upcoming.add(`${kind} ${name}`);
  }

  expects(kind: Kind, name: string): boolean {
    return this.#upcoming.has(`${kind} ${name}`);
  }
}
