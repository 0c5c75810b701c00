// One function serves the custom resources that make adding, changing and removing a fence safe.

import { onPolicyRemovalEvent, type PolicyRemovalProperties, type PolicyRemovalServices } from './policy-removal.ts';
import type { ResourceEvent } from './response.ts';
import { onRetentionEvent, type RetentionProperties } from './retention.ts';
import { onUpdateCheckEvent, type UpdateCheckProperties, type UpdateCheckServices } from './update-check.ts';

/** By resource type. */
export interface DeploymentProperties {
  'Custom::IdleFenceUpdateCheck': UpdateCheckProperties;
  'Custom::IdleFenceRetention': RetentionProperties;
  'Custom::IdleFencePolicyRemoval': PolicyRemovalProperties;
}

export type DeploymentEvent = {
  [Type in keyof DeploymentProperties]: ResourceEvent<DeploymentProperties[Type]> & { readonly ResourceType: Type };
}[keyof DeploymentProperties];

export function onDeploymentEvent(
  event: DeploymentEvent,
  services: UpdateCheckServices & PolicyRemovalServices,
): Promise<void> {
  switch (event.ResourceType) {
    case 'Custom::IdleFenceUpdateCheck':
      return onUpdateCheckEvent(event, services);
    case 'Custom::IdleFenceRetention':
      return onRetentionEvent(event, services);
    case 'Custom::IdleFencePolicyRemoval':
      return onPolicyRemovalEvent(event, services);
  }
}
