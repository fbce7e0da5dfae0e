import { parseArgs } from 'node:util';
import type { Checkup, Driver } from '../../platforms/driver.ts';
import { messageOf, Refusal } from '../../schema/problem.ts';
import { type Command, EXIT } from '../command.ts';
import { boundedTask, CONNECTION_HELP, CONNECTION_OPTIONS, connect, type Target, targetOf } from '../connection.ts';

const LIMIT_MINUTES = 1;

async function* examine(target: Target): AsyncIterable<Checkup> {
  let driver: Driver | undefined;
  const task = boundedTask(LIMIT_MINUTES);
  try {
    driver = await connect(target, process.env);
    yield* driver.doctor(task);
  } catch (error) {
    const detail = task.signal.aborted ? 'The platform did not answer in time. Check its address.' : messageOf(error);
    yield { topic: !driver || error instanceof Refusal ? 'Settings' : 'Connection', status: 'failed', detail };
  } finally {
    await driver?.close();
  }
}

export const command: Command = {
  help: `Usage: steady doctor [OPTIONS]

Checks the connection, certificate, version and privileges, and prints the fix for each failure.
It changes nothing.

${CONNECTION_HELP}

Exits with 1 if a check fails. Warnings alone exit with 0.`,

  async run(args: string[]): Promise<number> {
    const target = targetOf(parseArgs({ args, options: CONNECTION_OPTIONS }).values, process.env);
    let hasFailed = false;
    for await (const { topic, status, detail, fix } of examine(target)) {
      hasFailed ||= status === 'failed';
      console.log(`${status.padEnd(9)}${topic}: ${detail}`);
      if (fix) console.log(fix.replace(/^/gm, ' '.repeat(11)));
    }
    return hasFailed ? EXIT.failure : EXIT.ok;
  },
};
