import { requireSetting } from '../../core/settings.ts';
import { planAttach } from '../../operator/attach.ts';
import { type ChangeOptions, runChange } from '../policy-change.ts';
import { connectToGroup } from '../target.ts';

export async function attach(options: ChangeOptions): Promise<void> {
  const services = await connectToGroup(options);
  const { group } = services;
  const aliasArn = requireSetting('aliasArn', options.aliasArn, process.env);
  return runChange(services.autoScaling, options, () => planAttach({ ...options, group, aliasArn }, services), {
    changed: 'Attached.',
    unchanged: 'The policy is attached already.',
  });
}
