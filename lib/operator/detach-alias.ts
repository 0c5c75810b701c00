import type { AutoScaling } from '../core/group.ts';
import { planDetach } from './detach.ts';

/** `idlefence detach` for a stack that deletes its alias. Returns what stopped it. A group without the alias is left alone. */
export async function detachAlias(autoScaling: AutoScaling, group: string, aliasArn: string): Promise<string[]> {
  const found = await autoScaling.describe(group, { instances: false });
  if (!found?.terminationPolicies.includes(aliasArn)) return [];
  const { after, obstacles } = await planDetach({ group, aliasArn }, autoScaling);
  if (obstacles.length === 0) await autoScaling.setTerminationPolicies(group, after);
  return obstacles.map(({ message }) => message);
}
